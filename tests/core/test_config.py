import pytest

from metering.core.config import load_config
from metering.core.errors import Invalid

UPSTREAM = '[[upstreams]]\nname = "u"\nbase_url = "https://example.com/v1"\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "metering.toml").write_text(text, encoding)
        return load_config(tmp_path / "metering.toml")

    return from_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('timezon = "UTC"', '"timezon" is not a setting. The nearest is "timezone"'),
        ('Currency = "EUR"', 'The nearest is "currency"'),
        (UPSTREAM + "idle_timeout = 5", 'The nearest is "upstreams.idle_timeout_s"'),
        (UPSTREAM + 'currency = "EUR"', "belongs at the top"),
        ('base_url = "x"', "belongs under"),
        (UPSTREAM + 'on_disconnect = "close"', "one of: auto, cancel, drain"),
        (UPSTREAM + "idle_timeout_s = 0", "idle_timeout_s"),
        (UPSTREAM + 'headers = { X-Realm = "a\\nb" }', "headers"),
        (UPSTREAM.replace("[[upstreams]]", "[upstreams]"), "two brackets"),
        (UPSTREAM + 'models = "gpt-*"', "models is a list"),
        (UPSTREAM * 2, 'Two upstreams are named "u"'),
        (UPSTREAM.replace("https://", ""), "base_url must look like"),
        ('[seller]\nname = "x"\nvat = "1"', "seller."),
        ('timezone = "Berlin"', "not a time zone"),
        ('currency = "EURO"', "ISO 4217"),
        ("lease_s = ", "line 1|end of document"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(load, text, message):
    with pytest.raises(Invalid, match=message):
        load(text)


def test_a_file_as_windows_saves_it_reads_the_same(load):
    text = 'currency = "eur"\n' + UPSTREAM
    assert load(text.replace("\n", "\r\n"), "utf-8-sig") == load(text) and load(text).currency == "EUR"
    with pytest.raises(Invalid, match="UTF-8"):
        load(text, "utf-16")


def test_paths_are_relative_to_the_file_and_the_environment_wins(load, tmp_path, monkeypatch):
    assert load('data_dir = "data"').database == f"sqlite:///{tmp_path}/data/metering.db"
    monkeypatch.setenv("METERING_DATA_DIR", "/elsewhere")
    monkeypatch.setenv("METERING_DATABASE_URL", "postgresql://host/db")
    config = load('data_dir = "data"')
    assert (config.data_dir, config.database) == ("/elsewhere", "postgresql://host/db")


def test_a_tokenizers_folder_is_found_beside_the_file(load, tmp_path):
    (tmp_path / "models" / "small").mkdir(parents=True)
    (tmp_path / "qwen3.5").mkdir()

    def tokenizer(setting):
        return load(f'{UPSTREAM}tokenizer = "{setting}"').upstreams[0].tokenizer

    assert tokenizer("./models/small") == tokenizer("models/small") == str(tmp_path / "models" / "small")
    assert (tokenizer("maker/model"), tokenizer("qwen3.5")) == ("maker/model", "qwen3.5")
