"""Patterns for the special tokens that users put in their text, such as </s> and [SEP].

Start and end markers separate sequences, and produce no token. Any other marker is a single token.
"""

import re

_START_OR_END = (
    r"</?s>|\[(?:[BSE]OS|CLS)]|(?im:^<start>|<end>$)"
    r"|(?i:</?(?:bos|sos|eos|eot|eod)>"
    r"|<\|(?:[bse]os|eod|(?:start|begin|end)_?of_?(?:text|sentence|sequence|document))\|>)"
)
SEQUENCE_BOUNDARY = re.compile(rf"\s?(?:{_START_OR_END})\s?")

# Models from before checkpoint format 5 also separate sequences at [SEP] and at any <|name|>.
ANY_BOUNDARY = re.compile(rf"\s?(?:{_START_OR_END}|(?i:<\|\w{{1,30}}\|>)|\[SEP])\s?")

_USUAL_NAMES = (
    r"(?i:sep|mask|pad|inst|sys|system|user|assistant|human|bot|prompt|response|question|answer"
    r"|think|(?:start|end)_of_turn|extra_id_\d{1,3})"
)
_CLEAR_MARKER = (
    rf"<[|｜][^\s|｜<>]{{1,30}}[|｜]>|<</?SYS>>|</?{_USUAL_NAMES}>"
    rf"|\[/?(?=[A-Z]+]|sep]){_USUAL_NAMES}]"
)

# Markers that cannot be mistaken for source code or HTML. The group lets `split` return them.
CLEAR_MARKER = re.compile(f"({_CLEAR_MARKER})")

# Clear markers such as [SEP], and any [NAME] or <name> between spaces, except the unknown token
# and start and end markers, which reach a tokenizer only if they were escaped as HTML.
MARKER = re.compile(
    rf"({_CLEAR_MARKER}|(?<!\S)(?!(?i:<unk>)|{_START_OR_END})"
    r"(?:\[/?[A-Z][A-Z\d_]{0,30}]|</?[A-Za-z]\w{0,30}>)(?!\S))"
)
