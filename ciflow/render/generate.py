"""Every generated file of a matrix."""

from ciflow.matrix.model import Matrix
from ciflow.matrix.project import SOURCE_HELP
from ciflow.plan.planner import Plan
from ciflow.render.calls import calls_for
from ciflow.render.files import File, Templates
from ciflow.render.images import dockerfiles, recipes
from ciflow.render.layout import Layout, refusal
from ciflow.render.scripts import script_files
from ciflow.render.workflows import workflow_files


def generate(matrix: Matrix, plan: Plan, layout: Layout) -> list[File]:
    if matrix.project.ciflow is None:
        message = "the workflows need `ciflow` under [project]: where to install ciflow from"
        raise refusal(matrix, ("project", "ciflow"), message, SOURCE_HELP)
    templates = Templates(matrix, layout)
    flows = {name: calls_for(matrix, jobs) for name, jobs in plan.flows.items()}
    callees = [call.callee for calls in flows.values() for call in calls.values()]
    images = recipes(templates, callees)
    builders = {callee.machine_name for callee in callees if callee.kind == "build"}
    files = [
        *workflow_files(templates, flows),
        *script_files(templates, plan, callees, images),
        *dockerfiles(templates, plan, images, builders),
    ]
    return sorted(files, key=lambda file: file.path)
