"""train.py, as a user meets it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import generate
import train
import utils
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint

pytestmark = pytest.mark.usefixtures("kernels")

TINY = ("--hidden-dim", 8, "--epochs", 2)


def history(stem="m"):
    return [json.loads(line) for line in Path(f"{stem}.log.jsonl").read_text().splitlines()]


def settings_in(path):
    return Checkpoint.load(path, LANGUAGE_MODEL).training["settings"]


def test_the_blog_preset_prints_the_blogs_report_and_names_the_file_as_it_does(command, comments):
    flags = "--preset", "blog", "--data", comments, "--print-every", 20, "--max-sentences", 45
    out, err = command(train, *flags, "--hidden-dim", 8)
    report = r"\n\d{4}-[\d-]+T[\d:.]+ \((\d+)\)\n-{50}\nLoss: \d\.\d{6}\n"
    report += r"(?:SENTENCE_START .* SENTENCE_END\n){10}"
    assert re.findall(report, out) == ["20", "40", "45"] and not re.sub(report, "", out)
    (path,) = Path("models").glob("*.dat")
    assert re.fullmatch(r"LSTM-\d{4}(-\d\d){4}-23-8-8\.dat", path.name) and str(path) in err

    X, y, _, words = utils.load_data(comments)
    loss = utils.load_model_parameters_theano(path).calculate_loss(X, y)
    assert float(re.findall("Loss: (.*)", out)[-1]) == pytest.approx(loss, abs=1e-5)
    assert utils.load(path).vocabulary.words == words


@pytest.mark.draws
def test_the_default_run_learns_and_keeps_a_log_a_curve_and_two_checkpoints(command, comments):
    flags = "--hidden-dim", 16, "--epochs", 3, "--batch-size", 4, "--learning-rate", 0.03
    out, err = command(train, "--data", comments, "--output", "m.dat", *flags)
    assert out.count("perplexity") == 3 and "Device: cpu" in err and "tokens/s" in err
    assert history()[-1]["valid_loss"] < 1.5 < np.log(23)
    assert Path("m.loss.png").read_bytes().startswith(b"\x89PNG")
    assert Path("m.last.dat").exists()


def test_with_no_data_and_no_download_the_sample_serves_but_never_for_the_blog(command):
    _, err = command(train, "--max-sentences", 16)
    assert "sample" in err and list(Path("models").glob("*.dat"))
    assert "reddit-comments-2015-08.csv" in command.refusal(train, "--preset", "blog")


def test_the_best_model_is_kept_while_the_rate_is_cut_until_patience_ends(command, comments):
    Path("valid.txt").write_text("much so you owl owl much\n")  # learning the rest only hurts it
    command(
        train, "--data", comments, "--valid", "valid.txt", "--output", "m.dat", "--hidden-dim", 8,
        "--learning-rate", 0.04, "--batch-size", 4, "--rate-cut", 2, "--patience", 2,
    )  # fmt: skip
    losses = [record["valid_loss"] for record in history()]
    assert np.argmin(losses) == len(losses) - 3 and len(losses) < 20
    assert history()[-1]["rate"] == history()[-2]["rate"] / 2
    best = utils.load("m.dat").perplexity("much so you owl owl much")
    assert np.log(best) == pytest.approx(min(losses), abs=1e-5)


def test_three_sentences_train_and_the_vocabulary_shrinks_to_fit(command):
    Path("three.txt").write_text("One fish. Two fish. Red fish.")
    command(train, "--data", "three.txt", "--output", "m.dat", *TINY)
    assert utils.load("m.dat").network.word_dim == 5 + 4


def test_a_flag_beats_the_tutorials_variable_which_beats_the_preset(command, comments, monkeypatch):
    variables = {"HIDDEN_DIM": "5", "LEARNING_RATE": "0.02", "EMBEDDING_DIM": "3"}
    for name, value in (
        variables | {"INPUT_DATA_FILE": comments, "MODEL_OUTPUT_FILE": "e.dat"}
    ).items():
        monkeypatch.setenv(name, str(value))
    command(train, "--preset", "blog", "--hidden-dim", 4, "--max-sentences", 2)
    assert settings_in("e.dat")["learning_rate"] == 0.02
    assert utils.load("e.dat").network.U.get_value().shape == (4, 4, 3)
    monkeypatch.setenv("NEPOCH", "many")
    assert "NEPOCH" in command.refusal(train)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data", "missing.csv"], "missing.csv"),
        (["--data", "empty.txt"], "empty.txt"),
        (["--output", "empty.txt/m.dat"], "cannot be written"),
        (["--output", "empty.txt"], "--overwrite"),
        (["--output", "comments.txt", "--overwrite"], "also the data"),
        (["--output", "."], "folder"),
        (["--batch-size", "0"], "--batch-size"),
        (["--learning-rate", "nan"], "--learning-rate"),
        (["--relu"], "--cell rnn"),
        (["--tied", "--embedding-dim", "3"], "--tied"),
        (["--resume", "empty.txt"], "not a checkpoint"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_trained(command, comments, flags, cause):
    Path("empty.txt").touch()
    assert cause in command.refusal(train, "--data", comments, *flags)
    assert not list(Path().rglob("*.dat")) and not Path("empty.txt").stat().st_size


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(command, comments):
    flags = "--data", comments, "--output", "m.dat", "--cell", "rnn", "--relu", "--optimizer", "sgd"
    command(train, *flags, *TINY)
    good = Path("m.dat").read_bytes(), Path("m.last.dat").read_bytes()
    message = command.refusal(train, "--resume", "m.dat", "--epochs", 9, "--learning-rate", 1e30)
    assert "NaN" in message and "m.dat is the last good" in message
    assert (Path("m.dat").read_bytes(), Path("m.last.dat").read_bytes()) == good


def test_embeddings_start_E_and_their_coverage_is_reported(command, comments):
    Path("glove.txt").write_text("cat 1 2 3\nzebra 4 5 6\ndog -1 0 1\n")
    flags = "--embeddings", "glove.txt", "--learning-rate", 1e-9, "--output", "m.dat"
    _, err = command(train, "--data", comments, *flags, *TINY)
    model = utils.load("m.dat")
    E = model.network.E.get_value()[:, model.vocabulary.encode(["cat", "dog"])]
    np.testing.assert_allclose(E.T, [[1, 2, 3], [-1, 0, 1]], atol=1e-5)
    assert "covers 2 of" in err


def test_fine_tuning_keeps_the_words_and_learns_the_new_text(command, comments):
    command(train, "--data", comments, "--output", "m.dat", "--cell", "gru", *TINY)
    Path("new.txt").write_text("Owl owl owl.\n" * 10)
    flags = "--init-from", "m.dat", "--data", "new.txt"
    command(train, *flags, "--output", "tuned.dat", "--learning-rate", 0.02)
    before, after = utils.load("m.dat"), utils.load("tuned.dat")
    assert after.vocabulary == before.vocabulary and after.network.cell.name == "gru"
    assert after.score("Owl owl owl.") > before.score("Owl owl owl.") + 2
    assert "--hidden-dim" in command.refusal(train, *flags, "--hidden-dim", 9)


def test_chinese_is_trained_on_and_spoken_without_spaces(command):
    pytest.importorskip("jieba")
    Path("评论 1.txt").write_text("我喜欢北京。你喜欢上海吗？\n" * 5, encoding="gbk")
    flags = "--data", "评论 1.txt", "--tokenizer", "chinese", "--output", "m.dat", *TINY
    assert "--encoding" in command.refusal(train, *flags)
    command(train, *flags, "--encoding", "gbk")
    out, err = command(generate, "m.dat", "--prompt", "我喜欢北京", "--seed", 0)
    assert all(re.fullmatch(r"我喜欢北京\S+", line) for line in out.splitlines()) and not err


def test_a_stream_learns_what_only_the_line_before_can_tell(command):
    Path("turns.txt").write_text("a\nb\nc\n" * 100)
    flags = "--hidden-dim", 12, "--window", 4, "--batch-size", 4, "--learning-rate", 0.03
    command(train, "--data", "turns.txt", "--output", "m.dat", "--stream", "--tied", *flags,
            "--held-out", 0, "--epochs", 4)  # fmt: skip
    model = utils.load("m.dat")
    assert model.perplexity(list("abc" * 20)) < 1.2
    best_apart = 3**0.5  # without the line before
    assert model.perplexity(list("abc" * 20), stream=False) > best_apart - 0.01


def test_help_and_usage_errors_do_not_start_theano(spawn):
    for script, flag in [("train.py", "--help"), ("generate.py", "-n"), ("score.py", "--help"),
                         ("task.py", "--help")]:  # fmt: skip
        _, imports = spawn(script, flag, env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
        assert "rnnlab.cli" in imports and not re.search(r"\| +theano", imports)


def test_a_presets_own_model_can_be_fine_tuned_under_that_preset(command, comments):
    flags = "--preset", "ptb", "--data", comments, "--epochs", 1
    command(train, *flags, "--hidden-dim", 6, "--output", "first.dat")
    command(train, *flags, "--init-from", "first.dat", "--dropout", 0.3, "--output", "second.dat")
    config = utils.load("second.dat").network.config
    assert (config.hidden_dim, config.dropout) == (6, 0.3)


def test_samples_sets_how_many_a_report_prints_and_may_change_on_resuming(command, tiny):
    out = command(train, *tiny, "--samples", 3, "--output", "m.dat").out
    assert out.count("SENTENCE_START") == 2 * 3
    out = command(train, "--resume", "m.dat", "--epochs", 3, "--samples", 0).out
    assert out.splitlines()[-1].startswith("Held-out loss")
