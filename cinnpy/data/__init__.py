"""Records, datasets, the tuning database, and the rule that names a winner."""

from cinnpy.data.database import Database
from cinnpy.data.dataset import Dataset
from cinnpy.data.loading import load_dataset
from cinnpy.data.record import Record

__all__ = ["Database", "Dataset", "Record", "load_dataset"]
