"""The messages of a chat log, such as WhatsApp's or IRC's, without their times and senders."""

import re
from collections.abc import Iterator, Sequence

from rnnlab.errors import UserError
from rnnlab.text.formats.files import MAX_RECORD_CHARACTERS, over_limit
from rnnlab.text.formats.source import Source

TOP_LINES = 200  # they settle how the log is stamped
DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")

DATE = r"\d{1,4}[-/.]\D?(?:\d{1,2}|[A-Z][a-z]{2})[-/.]\D?\d{1,4}\.?"
DAY = r"[A-Z][a-z]{2} \d\d?"
CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:[.,]\d{1,6})?"
CLOCK_AND_MORE = rf"{CLOCK}(?:\s?[AaPp]\.?\s?[Mm]\b\.?)?(?:Z| UTC|[+-]\d\d:?\d\d)?"
# Each language has words of its own around the clock: "à 09:10", "오후 9:10", "9:10 da tarde".
WHATSAPP = rf"{DATE}\D{{1,8}}{CLOCK}[^\d:<]{{0,16}}?"
DATED = re.compile(
    rf"\W?(?:\[(?:{WHATSAPP}|{CLOCK}\D{{1,10}}{DATE})\]|{WHATSAPP}\s[-–]"
    rf"|\(?{DATE}[ T,\t]{{1,2}}{CLOCK_AND_MORE}[])]?:?)\s+"
)
STAMPED = re.compile(
    rf"{DATED.pattern}|[\[(]?(?:(?:{DAY} )?{CLOCK_AND_MORE}|{DATE})[])]?(?:\s[-–|])?\s+"
)
PRICE = re.compile(r"\d+\.\d+\s")  # or a section's number, sooner than a time
SENDER = re.compile(r'(?:<[^<>]{1,40}>\s|(?P<name>[^-*=<\s"“:][^\t"“:]{0,60})(?::\s|:$|\t))')

IRC_NOTICE = re.compile(r"(---|===|\*\*\*) ")
# iOS puts U+200E before all that it writes itself. Android does so only in angle brackets.
NOT_TYPED = re.compile(
    r"\u200e.*|<[^<>]{1,60}>|null|This message was deleted\.?|You deleted this message\.?"
    r"|Missed (voice|video) call|(image|video|audio|sticker|GIF) omitted|.*\(file attached\)"
    r"|\S+-WA\d{4}\.\w+ \(.*\)|location: https://\S+"
)
ADDED = re.compile(r"<This message was edited>$|\u200e(<[^<>]{1,99}>|\w{1,9} omitted)$")


def chat_messages(source: Source) -> Iterator[tuple[int, str]]:
    """Yield (first line, text) for each message. A line with no stamp continues the one above."""
    top = [line for _, line in source.top(TOP_LINES)]
    stamped = list(filter(STAMPED.match, top))
    if not stamped and any(line.strip() for line in top):
        raise UserError(
            f"{source.path} has no line that starts with a date or a time, as a chat log's do. "
            "If it is plain text, give --format lines."
        )
    sent = [line for line in stamped if _sender(line)]
    # Where messages are dated, a line that starts with "10:30" was typed so.
    stamp = DATED if any(map(DATED.match, (sent or stamped)[:1])) else STAMPED
    start, characters = 0, 0
    message: list[str] = []
    for number, line in source.lines():
        if found := stamp.match(line):
            yield start, _typed(message)
            sender = SENDER.match(line, found.end())
            start, characters = number, 0
            message = [line[(sender or found).end() :]] if sender or not sent else []
        elif message and (stamp is DATED or not IRC_NOTICE.match(line)):
            message.append(line)
            if (characters := characters + len(line) + 1) > MAX_RECORD_CHARACTERS:
                remedy = "Cut off what is not of the chat"
                raise over_limit(source.path, start, "starts a message", remedy)
    yield start, _typed(message)


def is_chat(top: Sequence[str]) -> bool:
    """Whether these filled lines are messages. "3:16 And he said: go" is none."""
    stamped = [line for line in top if STAMPED.match(line) and not PRICE.match(line)]
    if len(stamped) < 2 or not any(map(STAMPED.match, top[:5])):
        return False
    plain = likely = 0
    for line in stamped:
        if sender := _sender(line):
            name = sender["name"]
            plain += not name or bool(DATED.match(line))
            likely += not name or name.istitle() or " " not in name
    share = 0.1 if DATED.match(top[0]) else 0.5
    return (plain >= len(stamped) / 5 and len(stamped) >= share * len(top)) or (
        likely >= 0.6 * len(top)
    )


def _sender(line: str) -> re.Match[str] | None:
    stamp = STAMPED.match(line)
    return stamp and SENDER.match(line, stamp.end())


def _typed(message: list[str]) -> str:
    """What the sender wrote, without what the application put in its place or added to it."""
    if message and NOT_TYPED.fullmatch(message[0].strip()):
        message = message[1:]  # a picture's caption
    return DIRECTION_MARKS.sub("", ADDED.sub("", "\n".join(message).strip())).strip()
