from ensemble.cli.lists import list_command

command = list_command("allow", "Treat files as benign, whatever the models say.")
