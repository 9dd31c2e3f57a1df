import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import utils
from rnnlab.checkpoint import language_model as files
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Checkpoint
from rnnlab.errors import UserError
from rnnlab.system.atomic import write_user_file
from rnnlab.text.tokenizers import CharTokenizer
from rnnlab.text.vocabulary import MARKERS, Vocabulary


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.fixture
def saved():
    utils.save_model_parameters_theano(utils.LSTM_Theano(7, 3, seed=0), "m.dat")
    return Path("m.dat")


def rewrite(path, header=(), **arrays):
    content = dict(np.load(path))
    content["json"] = np.array(
        json.dumps(json.loads(content["json"].item()) | dict(header)).encode()
    )
    with path.open("wb") as file:
        np.savez(file, **{k: v for k, v in (content | arrays).items() if v is not None})


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    words=st.lists(st.text(min_size=1).filter(lambda w: w not in MARKERS), unique=True, max_size=9),
    cell=st.sampled_from(list(utils.MODELS)),
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 2)),
)
def test_any_model_comes_back_as_it_was_saved(words, cell, sizes):
    vocabulary = Vocabulary([*MARKERS, *words])
    network = utils.MODELS[cell](len(vocabulary), sizes[0], embedding_dim=sizes[1], layers=sizes[2])
    network.mE.set_value(network.E.get_value() ** 2)
    text = utils.TextModel(network, vocabulary, CharTokenizer(clean=False)).text_json()
    arrays = network.parameters.arrays()
    files.save_network(utils.MODELS, network, "any name", text, state=True)

    model, again = utils.load("any name"), utils.load_model_parameters_theano("any name")
    assert model.vocabulary == vocabulary and model.tokenizer == CharTokenizer(clean=False)
    assert type(again) is type(network) and again.config == network.config
    np.testing.assert_equal(again.parameters.arrays(), arrays)


def test_a_truncated_file_is_named_wherever_it_was_cut(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 97):
        saved.write_bytes(whole[:length])
        with pytest.raises(UserError, match="m.dat is not a checkpoint, or is truncated"):
            utils.load_model_parameters_theano(saved)


def outcome(path, content):
    path.write_bytes(content)
    try:
        return Checkpoint.load(path, LANGUAGE_MODEL).arrays
    except UserError:
        return None


@pytest.mark.parametrize("part", ["an array's header", "the directory"])
def test_every_flipped_bit_is_refused_or_harmless(part):
    """zipfile reads 4,096 bytes ahead, so only a longer array could hide its damage."""
    path, arrays = Path("m.dat"), {name: np.arange(3000.0) + ord(name) for name in "abc"}
    Checkpoint(LANGUAGE_MODEL, "lstm", {}, None, None, arrays).save(path)
    whole = path.read_bytes()
    header, directory = whole.rindex(b"\x93NUMPY"), whole.index(b"PK\1\2")
    places = range(directory, len(whole)) if "directory" in part else range(header, header + 128)
    for place in places:
        for bit in range(8):
            flipped = bytes([whole[place] ^ 1 << bit])
            loaded = outcome(path, whole[:place] + flipped + whole[place + 1 :])
            if loaded is not None:
                assert loaded.keys() == arrays.keys()
                assert all(np.array_equal(loaded[name], arrays[name]) for name in arrays)


def test_arrays_that_changed_places_are_refused_and_an_edit_is_not(saved):
    U, W = np.load(saved)["U"], np.load(saved)["W"]
    rewrite(saved, U=W, W=U)
    with pytest.raises(UserError, match="damaged"):
        utils.load_model_parameters_theano(saved)
    rewrite(saved, U=U, W=np.asfortranarray(W / 2), mW=None)
    np.testing.assert_array_equal(utils.load_model_parameters_theano(saved).W.get_value(), W / 2)


def test_an_archive_that_would_unpack_past_the_memory_is_not_unpacked(monkeypatch):
    with zipfile.ZipFile("m.dat", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("json.npy", bytes(2 * 10**6))
    monkeypatch.setattr("rnnlab.system.memory.memory_limit", lambda: 10**6)
    with pytest.raises(UserError, match="Reading m.dat needs at least"):
        utils.load("m.dat")


def test_nothing_is_ever_unpickled(saved):
    Path("pickle.dat").write_bytes(pickle.dumps(Trap()))
    rewrite(saved, E=np.array([Trap()]))
    for path in ("pickle.dat", saved):
        with pytest.raises(UserError, match="not a checkpoint"):
            utils.load_model_parameters_theano(path)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("header", "arrays", "cause"),
    [
        ({"version": 99}, {}, "Upgrade"),
        ({"kind": "tag"}, {}, "task.py tag"),
        ({"cell": "other"}, {}, "--cell"),
        ({"model": {"word_dim": 7, "hidden_dim": 9000}}, {}, "damaged"),
        ({}, {"V": None}, "V is missing"),
        ({}, {"c": np.zeros(8)}, r"c has the shape \(8,\)"),
        ({}, {"c": np.full(7, np.nan)}, "NaN"),
    ],
)
def test_a_checkpoint_that_does_not_fit_says_how(saved, header, arrays, cause):
    rewrite(saved, header, **arrays)
    with pytest.raises(UserError, match=cause):
        utils.load_model_parameters_theano(saved)


def test_a_save_that_fails_leaves_the_old_file_and_no_litter(saved):
    before = saved.read_bytes()
    with pytest.raises(UserError, match="No space"), write_user_file(saved) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert saved.read_bytes() == before and [path.name for path in Path().iterdir()] == ["m.dat"]


def test_a_save_clears_away_old_drafts_of_ours_and_nothing_else(saved):
    dead, others = [".m.dat.17.part", ".n.loss.png.5.part"], [".film.mkv.1.part", ".m.dat.part"]
    for name in dead + others:
        Path(name).touch()
        os.utime(name, (0, 0))
    Path(".n.dat.18.part").touch()  # which another run is writing
    with write_user_file(saved):
        pass
    assert {path.name for path in Path().iterdir()} == {"m.dat", ".n.dat.18.part", *others}


def test_a_checkpoint_takes_the_float_type_in_force(saved, float64):
    model = utils.load_model_parameters_theano(saved)
    assert model.E.get_value().dtype == np.float64 and np.load(saved)["E"].dtype == np.float32
    np.testing.assert_array_equal(model.E.get_value(), np.load(saved)["E"])
