"""Fixtures for a phone, a board and the emulator."""

import os

import pytest

from harness.rigs.board import Board


@pytest.fixture
def phone(hub):
    return hub.add_phone()


@pytest.fixture
def board_with(rigs, tmp_path, monkeypatch):
    boards = []

    def start(**options):
        boards.append(Board(rigs, tmp_path / "board", **options))
        monkeypatch.setenv("PATH", str(boards[-1].tools), prepend=os.pathsep)
        return boards[-1]

    yield start
    for board in boards:
        board.close()


@pytest.fixture
def board(board_with):
    return board_with()


@pytest.fixture(params=["phone", "board"])
def device(request, rigs):
    return request.getfixturevalue(request.param)


@pytest.fixture
def qemu(rigs, monkeypatch):
    monkeypatch.setenv("PATH", str(rigs / "usr/bin"), prepend=os.pathsep)
    monkeypatch.setenv("QEMU_LD_PREFIX", str(rigs / "usr/aarch64-linux-gnu"))
    return "qemu:aarch64"
