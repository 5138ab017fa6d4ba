from ensemble.cli.lists import list_command

command = list_command("block", "Treat files as malicious, whatever the models say.")
