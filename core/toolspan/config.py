"""Config: a flag beats the environment, which beats `toolspan.toml`."""

import contextlib
import difflib
import json
import logging
import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from toolspan.backends.discovery import normalised
from toolspan.settings import explain
from toolspan.types.errors import ConfigError, suggest
from toolspan.types.model import Model

FILE_NAME = "toolspan.toml"
PREFIX = "TOOLSPAN_"
PATH_VARIABLE = f"{PREFIX}CONFIG"

log = logging.getLogger("toolspan")


class ModelConfig(BaseModel):
    """The `[model]` table. Rarer request fields go in `params`, so that a typo is caught."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    base_url: str | None = None
    api_key: SecretStr | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    reasoning_effort: str | None = None
    params: dict[str, Any] = {}
    token_budget: PositiveInt | None = None
    hedge: bool = True
    keeps_tools: bool | None = None
    fallback: "ModelConfig | None" = None

    def resolve(self, name: str | None = None) -> Model | None:
        """The model, if it has a name. Another name picks another model at the same endpoint."""
        if not (name := name or self.name):
            return None
        key = self.api_key.get_secret_value() if self.api_key else None
        settings = self.model_dump(include={"token_budget", "hedge", "keeps_tools"})
        ours = {"name", "base_url", "api_key", "params", "fallback", *settings}
        own = self.model_dump(exclude=ours, exclude_none=True)
        fallback = self.fallback.resolve(self.fallback.name or name) if self.fallback else None
        model = Model(name, self.base_url, key, fallback=fallback, **settings)
        model.params = own | self.params
        return model

    def read_params(self, prefix: str = f"{PREFIX}MODEL__") -> None:
        """The environment has only text, where a request needs numbers and booleans."""
        for key in self.params:
            if (text := os.environ.get(f"{prefix}PARAMS__{key.upper()}")) is not None:
                with contextlib.suppress(ValueError):
                    self.params[key] = json.loads(text)
        if self.fallback:
            self.fallback.read_params(f"{prefix}FALLBACK__")


class Config(BaseSettings):
    """A project's settings."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    app: str | None = None
    backend: str | None = None
    model: ModelConfig = ModelConfig()
    backends: dict[str, dict[str, Any]] = {}
    agents: dict[str, dict[str, dict[str, Any]]] = {}
    """Native options, by agent and then by backend."""

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: Any, init_settings: Any, env_settings: Any, **others: Any
    ) -> tuple[Any, ...]:
        return env_settings, init_settings  # The file's values arrive as init arguments.


def find_config(path: str | Path | None = None) -> Path | None:
    """The file at `path`, or in that folder. The default is the current folder's, if any."""
    given = path or os.environ.get(PATH_VARIABLE)
    file = Path(given or ".")
    file = (file / FILE_NAME if file.is_dir() else file).absolute()
    if given and not file.is_file():
        raise ConfigError(f"There is no {file}. Run `toolspan init` to start a project.")
    return file if file.is_file() else None


def load_config(file: Path | None) -> Config:
    """The file's settings, under those of the environment."""
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file}: {_unreadable(error)}") from None
    _warn_of_misspelt_variables()
    for key in values.keys() - Config.model_fields.keys():
        raise ConfigError(f"{file}: unknown key {key!r}. {suggest(key, Config.model_fields)}")
    if isinstance(tables := values.get("backends"), dict):
        # Spelt as the environment spells them, so that the two merge.
        values["backends"] = {normalised(k).replace("-", "_"): v for k, v in tables.items()}
    try:
        config = Config(**values)
    except ValidationError as error:
        table = error.errors()[0]["loc"][0]
        raise ConfigError(f"{sources(file, f'{table}__')}: {explain(error, Config)}") from None
    except SettingsError as error:
        raise ConfigError(f"{error}. Nest with two underscores: TOOLSPAN_MODEL__NAME.") from None
    config.model.read_params()
    config.backends = {normalised(name): table for name, table in config.backends.items()}
    return config


def agent_options(
    config: Config, agents: Collection[str], backends: Collection[str], backend: str
) -> dict[str, dict[str, Any]]:
    """One backend's `[agents.<name>.<backend>]` tables, by each agent's declared name."""
    # The environment has no capitals or hyphens to spell a name with.
    declared = {normalised(name): name for name in agents}
    options: dict[str, dict[str, Any]] = {}
    for name, tables in config.agents.items():
        if normalised(name) not in declared:
            raise ConfigError(f"[agents.{name}]: there is no such agent. {suggest(name, agents)}")
        for key, table in tables.items():
            if normalised(key) not in map(normalised, backends):
                advice = suggest(key, backends)
                raise ConfigError(f"[agents.{name}.{key}]: there is no such backend. {advice}")
            if normalised(key) == normalised(backend):
                options.setdefault(declared[normalised(name)], {}).update(table)
    return options


def sources(file: Path | None, table: str) -> str:
    """Where a table's values came from, for an error: the file, and any variables."""
    start = f"{PREFIX}{table}".upper().replace("-", "_")
    variables = [name for name in os.environ if name.upper().startswith(start)]
    return " or ".join([*([str(file)] if file else []), *variables]) or "Settings"


def _warn_of_misspelt_variables() -> None:
    """Only a warning, since an application may have variables of its own with this prefix."""
    valid = ["APP", "BACKEND", "CONFIG", *(f"MODEL__{k.upper()}" for k in ModelConfig.model_fields)]
    for name in (each.removeprefix(PREFIX) for each in os.environ if each.startswith(PREFIX)):
        nearest = "__" not in name and difflib.get_close_matches(name, valid, n=1, cutoff=0.85)
        if nearest and name not in valid:
            log.warning("%s%s is ignored. Did you mean %s%s?", PREFIX, name, PREFIX, nearest[0])


def _unreadable(error: Exception) -> str:
    return (
        "it is not UTF-8 text. Save it as UTF-8." if isinstance(error, UnicodeError) else str(error)
    )
