"""The command in a process of its own, forked from one that has imported the libraries already."""

import multiprocessing
import os
import re
import resource
import signal
import tempfile
import time
from pathlib import Path

from mctg.cli.main import main

CONTEXT = multiprocessing.get_context("forkserver")
MODELS = [f"transformers.models.{kind}.modeling_{kind}" for kind in ("gpt2", "bert")]


class Command:
    def __init__(self, *arguments, cwd=None, largest_file=None):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = streams = [Path(self._folder.name, n) for n in ("out", "err")]
        for stream in streams:
            stream.touch()
        given = list(map(str, arguments)), cwd or Path.cwd(), dict(os.environ), largest_file
        CONTEXT.set_forkserver_preload(["mctg.benchmark.api", *MODELS])
        self._process = CONTEXT.Process(target=_run, args=(*given, streams))
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def wait(self):
        """Its exit status, standard output and standard error."""
        self._process.join()
        return self._process.exitcode, self._out.read_text(), self._err.read_text()

    def printed(self, pattern):
        while not (found := re.search(pattern, self._err.read_text())):
            assert self._process.is_alive(), self._err.read_text()
            time.sleep(0.02)
        return found


def _run(arguments, cwd, environment, largest_file, streams):
    os.chdir(cwd)
    os.environ.update(environment)
    for number, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    main(arguments)
