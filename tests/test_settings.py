import pytest

from ensemble import Settings
from ensemble.errors import SettingsError


def test_arguments_beat_variables_which_beat_the_file(home, monkeypatch):
    (home / "maljury.toml").write_text('jobs = 3\nbundle = "starter"\nmax_file_size = "1 MiB"')
    monkeypatch.setenv("MALJURY_JOBS", "5")
    settings = Settings.load()
    assert (settings.jobs, settings.bundle, settings.max_file_size) == (5, "starter", 2**20)
    assert Settings.load(jobs=7, bundle=None).jobs == 7


def test_the_current_folder_is_never_read(tmp_path, monkeypatch):
    (tmp_path / "maljury.toml").write_text("jobs = 3")
    (tmp_path / ".env").write_text("MALJURY_JOBS=3")
    monkeypatch.chdir(tmp_path)
    assert Settings.load().jobs is None


def test_a_file_as_notepad_saves_it(home):
    (home / "maljury.toml").write_bytes(b'\xef\xbb\xbfJobs = 3\r\n\r\nLLM = "OpenAI, gemini"\r\n')
    assert (Settings.load().jobs, Settings.load().llm) == (3, ("openai", "gemini"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("jbos = 3", "jbos"),
        ("jobs = 0", "jobs"),
        ("jobs = ", "line 1|end of document"),
        ('llm = "bard"', "llm"),
    ],
)
def test_a_bad_setting_is_named(home, text, cause):
    (home / "maljury.toml").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        Settings.load()


def test_a_secret_is_not_shown(monkeypatch):
    monkeypatch.setenv("MALJURY_API_KEY", "open-sesame")
    assert "sesame" not in repr(Settings.load())
