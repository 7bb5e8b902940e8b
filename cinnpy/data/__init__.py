"""Records, the tuning database, datasets and importers."""

from cinnpy.data.ansor import import_ansor
from cinnpy.data.ansor_keys import register_ansor_key
from cinnpy.data.database import Database
from cinnpy.data.dataset import Dataset
from cinnpy.data.kernel_tuner import import_kernel_tuner
from cinnpy.data.loading import load_dataset
from cinnpy.data.metaschedule import import_metaschedule
from cinnpy.data.named import list_datasets
from cinnpy.data.record import Record
from cinnpy.data.tables import import_table

__all__ = [
    "Database",
    "Dataset",
    "Record",
    "import_ansor",
    "import_kernel_tuner",
    "import_metaschedule",
    "import_table",
    "list_datasets",
    "load_dataset",
    "register_ansor_key",
]
