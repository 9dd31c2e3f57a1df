"""Read the messages of a chat log, such as WhatsApp's or IRC's, without times and senders."""

import re
from collections.abc import Iterator, Sequence

from rnnlab.errors import UserError
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, over_limit
from rnnlab.text.formats.source import Source

TOP_LINES = 200  # This many lines are examined to find the format of the timestamps.
DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")

DATE = r"\d{1,4}[-/.]\D?(?:\d{1,2}|[A-Z][a-z]{2})[-/.]\D?\d{1,4}\.?"
DAY = r"[A-Z][a-z]{2} \d\d?"
CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:[.,]\d{1,6})?"
CLOCK_WITH_ZONE = rf"{CLOCK}(?:\s?[AaPp]\.?\s?[Mm]\b\.?)?(?:Z| UTC|[+-]\d\d:?\d\d)?"
# WhatsApp puts localized words around the time: "à 09:10", "오후 9:10", "9:10 da tarde".
WHATSAPP = rf"{DATE}\D{{1,8}}{CLOCK}[^\d:<]{{0,16}}?"
DATE_AND_TIME = re.compile(
    rf"\W?(?:\[(?:{WHATSAPP}|{CLOCK}\D{{1,10}}{DATE})\]|{WHATSAPP}\s[-–]"
    rf"|\(?{DATE}[ T,\t]{{1,2}}{CLOCK_WITH_ZONE}[])]?:?)\s+"
)
TIMESTAMP = re.compile(
    rf"{DATE_AND_TIME.pattern}|[\[(]?(?:(?:{DAY} )?{CLOCK_WITH_ZONE}|{DATE})[])]?(?:\s[-–|])?\s+"
)
# A line that starts "3.50 " more likely holds a price or a section number than a time.
PRICE = re.compile(r"\d+\.\d+\s")
SENDER = re.compile(r'(?:<[^<>]{1,40}>\s|(?P<name>[^-*=<\s"“:][^\t"“:]{0,60})(?::\s|:$|\t))')

IRC_NOTICE = re.compile(r"(---|===|\*\*\*) ")
# Text that WhatsApp writes in place of a message, such as "image omitted". On iOS it starts with
# U+200E, and on Android it is usually in angle brackets.
PLACEHOLDER = re.compile(
    r"\u200e.*|<[^<>]{1,60}>|null|This message was deleted\.?|You deleted this message\.?"
    r"|Missed (voice|video) call|(image|video|audio|sticker|GIF) omitted|.*\(file attached\)"
    r"|\S+-WA\d{4}\.\w+ \(.*\)|location: https://\S+"
)
APP_SUFFIX = re.compile(r"<This message was edited>$|\u200e(<[^<>]{1,99}>|\w{1,9} omitted)$")


def chat_messages(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (first line number, text) for each message of a chat log. A line with no timestamp
    continues the previous message."""
    top = [line for _, line in source.top(TOP_LINES)]
    timestamped = list(filter(TIMESTAMP.match, top))
    if not timestamped and any(line.strip() for line in top):
        raise UserError(
            f"{source.path} has no line that starts with a date or a time, as a chat log's do. "
            "If it is plain text, give --format lines."
        )
    with_sender = [line for line in timestamped if _sender(line)]
    # If the log's timestamps include dates, a line that starts with only "10:30" is message text.
    timestamp = (
        DATE_AND_TIME
        if any(map(DATE_AND_TIME.match, (with_sender or timestamped)[:1]))
        else TIMESTAMP
    )
    start, characters = 0, 0
    message: list[str] = []
    for number, line in source.lines():
        if found := timestamp.match(line):
            yield start, _message_text(message)
            sender = SENDER.match(line, found.end())
            start, characters = number, 0
            message = [line[(sender or found).end() :]] if sender or not with_sender else []
        elif message and (timestamp is DATE_AND_TIME or not IRC_NOTICE.match(line)):
            message.append(line)
            if (characters := characters + len(line) + 1) > MAX_RECORD_CHARACTERS:
                remedy = "Remove the text that is not part of the chat"
                raise over_limit(source.path, start, "starts a message", remedy)
    yield start, _message_text(message)


def is_chat(top: Sequence[str]) -> bool:
    """Return whether a file's first non-blank lines are a chat log, with timestamps and senders.

    A numbered verse such as "3:16 And he said: go" does not count as a message.
    """
    timestamped = [line for line in top if TIMESTAMP.match(line) and not PRICE.match(line)]
    if len(timestamped) < 2 or not any(map(TIMESTAMP.match, top[:5])):
        return False
    certain = likely = 0
    for line in timestamped:
        if sender := _sender(line):
            name = sender["name"]
            certain += not name or bool(DATE_AND_TIME.match(line))
            likely += not name or name.istitle() or " " not in name
    min_share = 0.1 if DATE_AND_TIME.match(top[0]) else 0.5
    return (certain >= len(timestamped) / 5 and len(timestamped) >= min_share * len(top)) or (
        likely >= 0.6 * len(top)
    )


def _sender(line: str) -> re.Match[str] | None:
    timestamp = TIMESTAMP.match(line)
    return timestamp and SENDER.match(line, timestamp.end())


def _message_text(message: list[str]) -> str:
    """Join a message's lines, and remove the notices that the chat application inserted."""
    if message and PLACEHOLDER.fullmatch(message[0].strip()):
        message = message[1:]  # Drop the placeholder, but keep any caption below it.
    return DIRECTION_MARKS.sub("", APP_SUFFIX.sub("", "\n".join(message).strip())).strip()
