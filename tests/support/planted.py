"""Plants an error in one of gradblame's own functions, as a bug or a new torch would cause it."""

import sys
import threading

MOMENTS = ("call", "return")


def plant(name, moment="call"):
    """Make the function "file.py:qualified.name" raise once, as it starts or as it returns."""
    file, _, qualname = name.partition(":")

    def profile(frame, event, _):
        code = frame.f_code
        if event == moment and code.co_qualname == qualname and code.co_filename.endswith(file):
            raise ZeroDivisionError("planted")  # Python then takes this profile function off

    profile_with(profile)


def profile_with(function):
    sys.setprofile(function)
    threading.setprofile(function)


def planting(name, moment="call"):
    """The line with which a program plants the error itself."""
    return f"__import__('support.planted').planted.plant({name!r}, {moment!r})\n"


def name_of(code):
    return f"{code.co_filename.rpartition('/gradblame/')[2]}:{code.co_qualname}"


def overrides(*bases):
    """The names of all methods with which gradblame's classes fill in these base classes."""
    classes = list(bases)
    for one in classes:
        classes += one.__subclasses__()
    callbacks = {name for base in bases for name in vars(base) if not name.startswith("_")}
    return {
        name_of(method.__code__)
        for one in classes[len(bases) :]
        for name, method in vars(one).items()
        if name in callbacks and callable(method) and one.__module__.startswith("gradblame.")
    }
