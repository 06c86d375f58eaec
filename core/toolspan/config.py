"""Config: a flag beats the environment, which beats `toolspan.toml`."""

import contextlib
import copy
import difflib
import json
import logging
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, DotEnvSettingsSource, SettingsConfigDict, SettingsError

from toolspan.backends.backend import Backend
from toolspan.backends.discovery import installed_plugins, normalised
from toolspan.settings import explain, validated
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

    def parse_env_params(self, prefix: str = f"{PREFIX}MODEL__") -> None:
        """Read params from the environment as JSON, since a request needs numbers and booleans."""
        for key in self.params:
            if (text := os.environ.get(f"{prefix}PARAMS__{key.upper()}")) is not None:
                with contextlib.suppress(ValueError):
                    self.params[key] = json.loads(text)
        if self.fallback:
            self.fallback.parse_env_params(f"{prefix}FALLBACK__")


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
    """The file's settings, under those of the environment and of a `.env` beside the file."""
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file}: {_unreadable(error)}") from None
    if file:
        _read_dotenv(file.with_name(".env"))
    for name, nearest in unknown_variables().items():
        if nearest:  # Only a warning, since an application may have variables with this prefix.
            log.warning("%s is ignored. Did you mean %s?", name, nearest)
    if unknown := values.keys() - Config.model_fields.keys():
        key = min(unknown)
        raise ConfigError(f"{file}: unknown key {key!r}. {suggest(key, Config.model_fields)}")
    if isinstance(tables := values.get("backends"), dict):
        # Spelt as the environment spells them, so that the two merge.
        values["backends"] = {normalised(k).replace("-", "_"): v for k, v in tables.items()}
    try:
        config = Config(**values)
    except ValidationError as error:
        table = error.errors()[0]["loc"][0]
        raise ConfigError(f"{where_set(file, f'{table}__')}: {explain(error, Config)}") from None
    except SettingsError as error:
        raise ConfigError(f"{error}. Nest with two underscores: TOOLSPAN_MODEL__NAME.") from None
    config.model.parse_env_params()
    config.backends = {normalised(name): table for name, table in config.backends.items()}
    return config


def choose_backend(
    config: Config, file: Path | None, wanted: str | Backend | None, own: Sequence[Backend]
) -> Backend:
    """The wanted backend, or else the configured one. A table for an unknown one is an error."""
    plugins = installed_plugins()
    chosen = plugins.backend(wanted or config.backend or "local", own)
    for name in config.backends:
        try:
            plugins.backend(name, [*own, chosen])
        except ConfigError as error:
            origin = where_set(file, f"BACKENDS__{name}__")
            raise ConfigError(f"{origin}: [backends.{name}]: {error}") from None
    return chosen


def choose_model(
    config: Config, given: Model | str | None, own: Model | str | None
) -> Model | None:
    """`given` beats the app's `own`. A name is at the endpoint of `own`, or else of `[model]`."""
    chosen = given or own
    if isinstance(chosen, Model):
        return chosen
    if not (chosen and isinstance(own, Model)):
        return config.model.resolve(chosen)
    renamed = copy.copy(own)
    renamed.name = chosen
    return renamed


def adapter_settings(
    config: Config, file: Path | None, backend: Backend, overrides: Mapping[str, Any] | None = None
) -> Any:
    """The backend's `[backends.<name>]` table, validated as its adapter's `Settings`."""
    table = config.backends.get(normalised(backend.name), {})
    origin = where_set(file if table else None, f"BACKENDS__{backend.name}__")
    where = f"{origin}: [backends.{backend.name}]"
    return validated(backend.load().Settings, {**table, **(overrides or {})}, where)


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


def where_set(file: Path | None, table: str) -> str:
    """Where a table's values came from, for an error: the file, and any variables."""
    start = f"{PREFIX}{table}".upper().replace("-", "_")
    variables = [name for name in os.environ if name.upper().startswith(start)]
    return " or ".join([*([str(file)] if file else []), *variables]) or "Settings"


def _read_dotenv(file: Path) -> None:
    """Add the file's variables to the environment, where SDKs and the app look for their keys."""
    try:
        found = DotEnvSettingsSource(Config, file, "utf-8-sig", case_sensitive=True).env_vars
        for name, value in found.items():
            if value is not None:
                os.environ.setdefault(name, value)
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file}: {_unreadable(error)}") from None


def unknown_variables() -> dict[str, str | None]:
    """Each `TOOLSPAN_` variable that means nothing, with a valid one that is very like it."""
    tables = [name.upper() for name in Config.model_fields]
    valid = ["APP", "BACKEND", "CONFIG", *(f"MODEL__{k.upper()}" for k in ModelConfig.model_fields)]
    unknown: dict[str, str | None] = {}
    for variable in (each for each in os.environ if each.upper().startswith(PREFIX)):
        name = variable.upper().removeprefix(PREFIX)
        table, nested, rest = name.partition("__")
        if name not in (*valid, *tables) and not (
            nested and table in ("MODEL", "BACKENDS", "AGENTS")
        ):
            nearest = difflib.get_close_matches(
                name, [*valid, f"BACKENDS__{rest}"], n=1, cutoff=0.85
            )
            unknown[variable] = PREFIX + nearest[0] if nearest else None
    return unknown


def _unreadable(error: Exception) -> str:
    return (
        "it is not UTF-8 text. Save it as UTF-8." if isinstance(error, UnicodeError) else str(error)
    )
