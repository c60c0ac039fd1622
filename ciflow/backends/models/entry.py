"""Where the worker that holds the model under test starts."""

import os
from collections.abc import Callable
from typing import Any

from ciflow.backends.host import Adapter, Target
from ciflow.backends.models.remote import Request, answering
from ciflow.backends.torch.entry import ENVIRONMENT


def serve(target: Target) -> tuple[Adapter, Callable[[Request], Any]]:
    os.environ.update(ENVIRONMENT)
    os.chdir(target.folder)
    from ciflow.backends.models.service import Service

    service = Service(target)
    return service.adapter, answering(service, target.folder)
