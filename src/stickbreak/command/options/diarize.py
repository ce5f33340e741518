from argparse import ArgumentParser

from stickbreak.command.options import common

ABOUT = "find who spoke when in a recording"


def add_to(verb: ArgumentParser) -> None:
    common.add_basics(verb, "one recording: WAV, FLAC, Ogg or MP3", ["voices"], "stickbreak-out")
    add = verb.add_argument
    add(
        "--min-duration",
        type=float,
        default=1.0,
        metavar="SECONDS",
        help="the least speech in a turn (default: 1)",
    )
    add(
        "--power",
        type=common.power,
        default="auto",
        help="power on the likelihood: lower gives fewer speakers (default: auto)",
    )
