from roost.services.model.folds.changes import with_run as with_run
from roost.services.model.folds.changes import with_status as with_status
