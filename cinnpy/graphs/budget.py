"""Limits on what reading a network may take, so that a small file cannot use up the machine.

They grow with the weights that the file stores, so a large model has room for its own.
"""

from cinnpy.errors import InputError

BASE_BYTES, BYTES_PER_STORED_BYTE = 1 << 30, 16  # Weights of int8 are widened, then transposed.
BASE_TERMS, TERMS_PER_STORED_BYTE = 1 << 30, 256


class Budget:
    """Counts the memory and the arithmetic that a network's constants take while it is read."""

    def __init__(self) -> None:
        self.stored_bytes = 0  # The size of the weights in the model's files.
        self._bytes = 0
        self._terms = 0

    def spend(self, size: int, terms: int = 0) -> None:
        """Count a constant of `size` bytes and `terms` terms before it is made, or refuse it."""
        self._bytes += size
        self._terms += terms
        self.check_size(self._bytes)
        if self._terms > (limit := BASE_TERMS + TERMS_PER_STORED_BYTE * self.stored_bytes):
            raise InputError(
                f"computing the model's constants takes more than the limit of {limit:,} terms; "
                "store them in the file as weights"
            )

    def check_size(self, size: int) -> None:
        """Refuse constants of `size` bytes in all, if that is beyond the limit."""
        if size > (limit := BASE_BYTES + BYTES_PER_STORED_BYTE * self.stored_bytes):
            raise InputError(
                f"the model's constants take more than the limit of {limit >> 20:,} MB, which is "
                f"{BASE_BYTES >> 30} GB and {BYTES_PER_STORED_BYTE} times its stored weights"
            )
