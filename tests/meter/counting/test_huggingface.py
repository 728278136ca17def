import json

import pytest

from metering.meter import count_prompt, load_counter
from tests.meter.replay import stream, wire_call
from tests.support.wire import WIRES

pytest.importorskip("tokenizers")

CHAT = WIRES["openai-chat"]
TEMPLATE = (
    "{{ bos_token }}{% for tool in tools or [] %}{{ tool.function.name | tojson }} {% endfor %}"
    "{% for message in messages %}{{ message.role }} {{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}{% generation %}assistant{% endgeneration %}{% endif %}"
)


@pytest.fixture
def folder(tmp_path):
    """A tokenizer in which each word is one token, and bare text starts with `<s>`."""
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    added = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "truncation": {"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "added_tokens": [{"id": 1, "content": "<s>", "special": True, **added}],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, text],
            "pair": [start, text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "model": {"type": "WordLevel", "vocab": {"?": 0, "<s>": 1}, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    configure(tmp_path, TEMPLATE)
    return tmp_path


def configure(folder, template):
    config = {"bos_token": {"content": "<s>"}, "add_bos_token": True, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def prompt_tokens(folder, wire=CHAT, **fields):
    return count_prompt(wire_call(wire, "unbelievably so", **fields), load_counter(str(folder)))


def test_prompt_and_output_are_counted_with_the_models_own_tokenizer(folder):
    played = stream(
        CHAT,
        CHAT.events(["anti", "disestablishment is", " long"]),
        "unbelievably so",
        counter=load_counter(str(folder)),
    )
    # <s> user unbelievably so assistant
    assert played.tokens == (5, 3)


def test_the_template_sees_the_tools(folder):
    assert prompt_tokens(folder, tools=[{"type": "function", "function": {"name": "weather"}}]) == 6


def test_the_template_sees_reasoning_that_is_sent_back(folder):
    configure(folder, "{% for message in messages %}{{ message.reasoning_content }} {{ message.content }}{% endfor %}")
    assert prompt_tokens(folder, messages=[{"role": "assistant", "content": "so", "reasoning": "one two"}]) == 3


def test_a_completion_has_no_template_but_has_its_start_token(folder):
    assert prompt_tokens(folder, WIRES["openai-completions"]) == 3


def test_a_template_may_be_one_of_several_or_in_a_file_of_its_own(folder):
    configure(folder, [{"name": "default", "template": "one"}, {"name": "tool_use", "template": "one two"}])
    assert (prompt_tokens(folder), prompt_tokens(folder, functions=[{"name": "f"}])) == (1, 2)
    (folder / "chat_template.jinja").write_text("one two {{ strftime_now('%d %b') }}")
    assert prompt_tokens(folder) == 4


@pytest.mark.parametrize("template", [None, "{{ raise_exception('no') }}", "{{ messages.__class__.__mro__ }}"])
def test_without_a_usable_template_the_usual_framing_is_counted(folder, template):
    configure(folder, template)
    assert prompt_tokens(folder) == 2 + 7


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "cannot be loaded"),
        (lambda folder: configure(folder, "{% oops %}"), "unknown tag 'oops'"),
    ],
)
def test_a_tokenizer_that_cannot_be_loaded_is_refused_with_the_cause(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(ValueError, match=cause):
        load_counter(str(folder))


def test_a_missing_folder_is_refused_with_the_bundled_names(tmp_path):
    with pytest.raises(ValueError, match="o200k_base"):
        load_counter(str(tmp_path / "missing"))
