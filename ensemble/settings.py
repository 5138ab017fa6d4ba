"""The one settings object: `MALJURY_*` variables first, then `maljury.toml`, then these defaults."""

import os
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from ensemble.errors import SettingsError
from ensemble.home import default_home

MIB = 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MALJURY_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=default_home, description="The folder for state and cache.")
    bundle: str = Field("default", description="A bundle's name or folder.")
    models: Path | None = Field(None, description="A folder of published models, used instead of the hub.")
    allow_quarantine: bool = Field(
        False, description="Let a bundle quarantine although it was not calibrated on your own clean files."
    )

    jobs: PositiveInt | None = Field(None, description="Processes that parse files; one per CPU if unset.")
    max_file_size: ByteSize = Field(ByteSize(256 * MIB), gt=0, description="The largest file to scan.")
    parse_timeout: PositiveFloat = Field(60, description="Seconds that parsing one file may take.")
    parse_memory: ByteSize = Field(ByteSize(3072 * MIB), gt=0, description="Memory per parsing process.")

    layout: Literal["split", "compact"] = Field("split", description="A process per runner, or all in one.")
    api_key: SecretStr | None = Field(None, description="The service's key; made on first start if unset.")
    max_bytes_in_flight: ByteSize = Field(
        ByteSize(512 * MIB), gt=0, description="Uploads held at once; more get 429."
    )
    max_requests_in_flight: PositiveInt = Field(128, description="Scans held at once; more get 429.")
    upload_timeout: PositiveFloat = Field(15, description="Seconds that an upload may stall.")
    runner_timeout: PositiveFloat = Field(10, description="Seconds to wait for a tree runner.")

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Settings as the command line sees them. The current folder is never read: it may hold samples."""
        named = os.environ.get("MALJURY_CONFIG")
        file = Path(named or default_home() / "maljury.toml")
        try:
            text = file.read_text("utf-8-sig") if named or file.exists() else ""
            saved = {key.lower().replace("-", "_"): value for key, value in tomllib.loads(text).items()}
        except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise SettingsError(f"Cannot read {file} as UTF-8 TOML: {error}") from None
        given = {key: value for key, value in overrides.items() if value is not None}
        try:
            return cls(**saved | EnvSettingsSource(cls)() | given)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise SettingsError(f"Bad setting in MALJURY_* or {file}: {'; '.join(faults)}") from None
