"""What the end-to-end tests share. conftest.py turns it into fixtures."""

from pathlib import Path

from throwaway import free_port, listening, wait_until

ROOT = Path(__file__).resolve().parents[3]

__all__ = ["ROOT", "free_port", "listening", "wait_until"]
