"""Columns of words and tags, as the tagger and the language model read them."""

from pathlib import Path

import pytest

from rnnlab.errors import UserError
from rnnlab.text.annotated import read_conll
from rnnlab.text.formats.readers import read_records
from rnnlab.text.tokenizer_choice import suitable_tokenizer

WORDS = [["Mia", "said", '"', "hi", '"', ",", "twice", "."], ["Oslo", "is", "cold", "."]] * 3
TAGS = [["B-PER", *"OOOOOOO"], ["B-LOC", *"OOO"]] * 3
SENTENCES = list(zip(WORDS, TAGS, strict=True))
UNIVERSAL = "{n}\t{word}\t_\t{tag}\t_\t_\t0\tdep\t_\t_"


def save(row, above="", between="\n", name="a.txt"):
    def quoted(word):
        return '"' + word.replace('"', '""') + '"' if word in '",' else word

    sentences = [
        "".join(
            row.format(s=s, n=n, word=word, quoted=quoted(word), tag=tag) + "\n"
            for n, (word, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        for s, sentence in enumerate(SENTENCES)
    ]
    Path(name).write_text(above + between.join(sentences))
    return name


def documents(path, **options):
    return [record.text for _, record in read_records([path], **options) if record.text]


FORMS = {
    "tabs": ["{word}\t{tag}"],
    "spaces": ["{word} X {tag}", "-DOCSTART- -X- O\n\n"],
    "header": ["{word}\t{tag}", "word\ttag\n"],
    "header under a title": ["{word}\t{tag}", "My tagged news\n\nToken\tNER label\n\n"],
    "header for each sentence": ["{word} {tag}", "word tag\n", "\nword tag\n"],
    "tags first under a header": ["{tag}\t{word}", "label\ttoken\n"],
    "numbered": ["{n}\t{word}\t{tag}", "# a comment\n", "\n# another\n"],
    "CoNLL-U": [UNIVERSAL, "# sent_id = 1\n1-2\tMiasaid" + "\t_" * 8 + "\n"],
    "CoNLL-U with spaces": [UNIVERSAL.replace("\t", "  ")],
    "spreadsheet's TSV": ["{quoted}\t{tag}"],
    "CSV": ["{quoted},{tag}", "word,tag\n", ",\n"],
    "semicolons": ["{quoted};{tag}"],
    "a column of sentences": ["{s},{quoted},X,{tag}", "Sentence #,Word,POS,Tag\n", ""],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_words_and_tags(form):
    path = save(*FORMS[form])
    assert list(read_conll(path)) == SENTENCES
    assert documents(path) == list(map(" ".join, WORDS))


@pytest.mark.parametrize(
    ("row", "above", "cause"),
    [
        ("{tag}\t{word}", "", "column 1 should hold the words"),
        ("{n} {tag} {word}", "", "column 2 should hold the words"),
        ("s{s}\t{word}\t{tag}", "", "column 1 should hold the words"),
        ("{word}\t{tag}", "Wort\tKlasse\n", "line 1 may be a header"),
        ("{word}\t{tag}", "mot\tTAG\n", "line 1 may be a header"),
        ("{word}\t{tag}\t_", "", "column 3 holds no tags"),
        ("{word}\t{tag}\tchecked", "", "column 3 holds no tags"),
        ("\t{tag}", "word\ttag\n", "column 1 .* is empty"),
        ("{word}\t{tag}", "# text = \0\n", "NUL"),
    ],
)
def test_columns_in_doubt_are_refused(row, above, cause):
    with pytest.raises(UserError, match=cause):
        list(read_conll(save(row, above)))


def test_the_word_word_is_no_header_below_a_tagged_word():
    Path("a").write_text("The DT\nword POS\n")
    assert list(read_conll("a")) == [(["The", "word"], ["DT", "POS"])]


@pytest.mark.parametrize(
    "text",
    [
        "Ann LEE\nBo KIM\n\nCy ROE\nDi FOX\n",
        "so cold\nso dark\n\nso still\nso cold\n",
        "Plan A\nPlan B\nRoom A\nRoom B\n",
    ],
)
def test_short_lines_of_text_are_not_taken_for_columns(text):
    Path("a.txt").write_text(text)
    assert documents("a.txt") == [line for line in text.splitlines() if line]


def test_parts_of_speech_are_known_by_their_sentences_and_a_table_of_codes_is_not():
    Path("a.txt").write_text("Cats NNS\nnap VBP\n. .\n\n" * 3)
    assert documents("a.txt") == ["Cats nap ."] * 3
    Path("a.csv").write_text("id,text,land\n" + "S-1,Ann,NO\nS-2,Bo,SE\n" * 3 + "\nS-3,Cy,NO\n")
    assert documents("a.csv") == ["Ann", "Bo"] * 3 + ["Cy"]


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (["slow , but fair . . . it grew on me .", "mr. ray is dull , alas ."], "whitespace"),
        (["Slow, but fair . . . It grew on me.", "Mr. Ray is dull, alas."], "nltk"),
        (["Tu viens ? Oui, ce soir !", "Il dit : non ; elle part."], "nltk"),
    ],
)
def test_a_space_before_commas_and_full_stops_shows_tokenized_text(lines, name):
    assert suitable_tokenizer(lines * 5)[0] == name
