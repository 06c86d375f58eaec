import pytest

from toolspan import Agent, App, ConfigError, Model
from toolspan.backends import Backend

app = App(Agent())


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: (tmp_path / "toolspan.toml").write_bytes(text.encode())


def test_an_argument_beats_the_environment_which_beats_the_file(configure, monkeypatch):
    configure(
        '[model]\nname = "file"\ntop_p = 0.5\n[backends.local]\napology = "file"\nmodel_timeout = 7'
    )
    assert app.prepare().adapter.settings.apology == "file"
    monkeypatch.setenv("TOOLSPAN_BACKENDS__LOCAL__APOLOGY", "12345")
    monkeypatch.setenv("TOOLSPAN_MODEL__NAME", "environment")
    monkeypatch.setenv("TOOLSPAN_MODEL__API_KEY", "007")
    _, adapter, plan = app.prepare()
    assert (adapter.settings.apology, adapter.settings.model_timeout) == ("12345", 7)
    assert plan.model == Model("environment", None, "007", top_p=0.5)
    _, adapter, plan = app.prepare("local", {"apology": "flag"}, model="flag")
    assert (adapter.settings.apology, plan.model.name, plan.model.key) == ("flag", "flag", "007")


@pytest.mark.parametrize("text", ["1e3", "true", "null", '["a"]', "1.50"])
def test_a_secret_from_the_environment_stays_text(configure, monkeypatch, text):
    monkeypatch.setenv("TOOLSPAN_BACKENDS__LOCAL__APOLOGY", text)
    assert app.prepare().adapter.settings.apology == text


def test_a_file_as_windows_saves_it(configure):
    configure('\ufeffbackend = " Local"\r\n[backends.LOCAL]\r\napology = "Désolé"\r\n')
    backend, adapter, _ = app.prepare()
    assert (backend.name, adapter.settings.apology) == ("local", "Désolé")


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('backend = "locl"', "Did you mean 'local'"),
        ('backnd = "local"', "toolspan.toml: unknown key 'backnd'. Did you mean 'backend'"),
        ('[model]\nbase_ulr = "secret"', "'model.base_ulr'. Did you mean 'base_url'"),
        ('[model]\nname = "a"\nbackend = "local"', "unknown key 'model.backend'"),
        ("[backends.locl]", r"\[backends.locl\].*Did you mean 'local'"),
        ('[backends.local]\napolgy = "secret"', r"\[backends.local\].*Did you mean 'apology'"),
        ('[backends.local]\nmodel_timeout = "secret"', "model_timeout: .*number"),
        ("backend = local", "toolspan.toml: .*line 1"),
        ('model = "a"', "model"),
    ],
)
def test_a_mistake_is_one_line_with_the_fix(configure, text, told):
    configure(text)
    with pytest.raises(ConfigError, match=told) as caught:
        app.prepare()
    assert "\n" not in str(caught.value)
    assert "secret" not in str(caught.value)


def test_a_missing_extra_gives_its_install_command():
    missing = Backend("acme", "no_such_sdk.adapter:Adapter", sdk=["no-such-sdk"], extra="acme")
    with pytest.raises(ConfigError, match=r'pip install ".*\[acme\]"'):
        app.build(missing)


def test_a_missing_model(configure):
    with pytest.raises(ConfigError, match=r"\[model\]"):
        app.build("local")


def test_an_agents_model_gets_the_apps_key_only_at_the_apps_endpoint():
    default = Model("small", "http://127.0.0.1:1/v1", "key")
    assert default.for_agent(Model("large")) == Model("large", default.base_url, "key")
    assert default.for_agent(Model("large", "http://127.0.0.1:2/v1")).key != "key"
    assert "key" not in repr(default)


def test_mistakes_in_the_environment_are_named(configure, monkeypatch, caplog):
    monkeypatch.setenv("TOOLSPAN_BACKND", "agno")
    monkeypatch.setenv("TOOLSPAN_MODEL__PARAMS__SEED", "1")
    assert app.prepare(model="a").plan.model.params == {"seed": 1}
    assert "Did you mean TOOLSPAN_BACKEND?" in caplog.text
    monkeypatch.setenv("TOOLSPAN_MODEL__BASE_URL", "127.0.0.1:1/v1")
    with pytest.raises(ConfigError, match="http://"):
        app.build(model="a")
    monkeypatch.setenv("TOOLSPAN_MODEL__NAM", "a")
    with pytest.raises(ConfigError, match=r"TOOLSPAN_MODEL__NAM.*Did you mean 'name'"):
        app.prepare()
