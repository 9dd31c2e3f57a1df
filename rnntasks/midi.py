"""Writes a piece of music as a MIDI file, or as a picture of its piano roll."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

import mido

from rnnlab.system.atomic import write_user_file
from rnnlab.system.figures import new_figure
from rnnlab.text.music import Piece, name_pitch

TICKS = 480  # MIDI ticks in one time step, which is a quarter note
BEATS_PER_MINUTE = 80


def write_midi(piece: Piece, path: Path) -> None:
    """Write a piece as a MIDI file. A pitch that sounds in consecutive steps is one held note."""
    track = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(BEATS_PER_MINUTE))])
    wait = 0
    for before, now in pairwise(map(set, [[], *piece, []])):
        for kind, pitches in (("note_off", before - now), ("note_on", now - before)):
            for pitch in sorted(pitches):
                track.append(mido.Message(kind, note=pitch, time=wait))
                wait = 0
        wait += TICKS
    with write_user_file(path) as file:
        mido.MidiFile(ticks_per_beat=TICKS, tracks=[track]).save(file=file)


def held_notes(piece: Piece) -> Iterator[tuple[int, int, int]]:
    """Yield each note of a piece as (pitch, first time step, length in steps)."""
    for pitch in sorted({pitch for step in piece for pitch in step}):
        first = 0
        for sounds, run in groupby(pitch in step for step in piece):
            length = len(list(run))
            if sounds:
                yield pitch, first, length
            first += length


def write_roll(piece: Piece, path: Path) -> None:
    figure = new_figure(10, 4)
    axes = figure.subplots()
    notes = list(held_notes(piece))
    octaves = range(24, 109, 12)
    axes.set_yticks(octaves, [name_pitch(pitch) for pitch in octaves])
    pitches = [pitch for pitch, _, _ in notes]
    starts, ends = [n[1] for n in notes], [n[1] + n[2] - 0.1 for n in notes]
    axes.hlines(pitches, starts, ends, linewidth=4)
    limits = min(pitches, default=48) - 2, max(pitches, default=72) + 2
    axes.set(xlabel="step", xlim=(0, len(piece)), ylim=limits)
    axes.grid(alpha=0.3)
    with write_user_file(path) as file:
        figure.savefig(file, format="png")
