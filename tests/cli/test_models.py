from click.testing import CliRunner

from ensemble.cli import main


def models(*arguments):
    return CliRunner().invoke(main, ["models", *map(str, arguments)])


def test_the_list_says_what_is_ready_and_in_use():
    result = models()
    _, default, starter = result.stdout.splitlines()
    assert result.exit_code == 0
    assert default.startswith("*  default")
    assert "not fetched" in default
    assert starter.endswith("ready")


def test_a_bundle_is_described_without_its_model():
    output = models("describe").stdout
    assert "lightgbm  lightgbm  ember   0.90    yes" in output
    assert "suspicious from 0.5, malicious from 0.95" in output
    assert "# default" in output


def test_a_failed_fetch_exits_2_with_the_cause():
    result = models("fetch")
    assert result.exit_code == 2
    assert "HF_HUB_OFFLINE" in result.stderr


def test_fetch_checks_a_model_that_is_already_there(test_data, monkeypatch):
    monkeypatch.setenv("MALJURY_MODELS", str(test_data / "ember" / "models"))
    assert "is ready" in models("fetch").stdout
    assert models("list").stdout.count("ready") == 2


def test_an_export_can_be_used_and_is_not_overwritten(tmp_path, monkeypatch):
    assert models("export", "starter", tmp_path / "copy").exit_code == 0
    assert "never overwritten" in models("export", "starter", tmp_path / "copy").stderr
    monkeypatch.setenv("MALJURY_BUNDLE", str(tmp_path / "copy"))
    assert models().stdout.splitlines()[-1].startswith(f"*  {tmp_path}")
