"""What goes to a launcher's remote machine for a shard, and taking its results back."""

import os
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from glob import glob
from pathlib import Path

from ciflow.ci.git import git_paths
from ciflow.ci.github import read_event
from ciflow.ci.matrix.machine import Machine
from ciflow.ci.render.layout import ProjectLayout
from ciflow.core.errors import BadInput, CannotRun, CiflowError
from ciflow.core.results import FileName
from ciflow.core.shards import Shard
from ciflow.kernels.processes import cannot_write_temporary, scratch_folder
from ciflow.suites.recording import Provenance, open_attempt
from ciflow.suites.remote.connection import Launcher, RemoteWork, run_remotely
from ciflow.suites.shard import ShardOptions, cannot_write

_SCRIPT = Path(__file__).with_name("shard.sh")
_PASSED_ON = (
    *("CI", "GITHUB_ACTIONS", "GITHUB_EVENT_NAME", "GITHUB_REF", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"),
    *("CIFLOW_OPS", "CIFLOW_SEED", "CIFLOW_SUITES", "CIFLOW_TORCH_INDEX", "CIFLOW_TOUCHED"),
)
_SHORTEST_SECRET = 16
"""A shorter one, such as a user's name, may be in a file by chance."""


@dataclass(frozen=True, kw_only=True)
class RemoteShards:
    options: ShardOptions
    machine: Machine
    shard: Shard | None
    """None for all of the job's."""
    layout: ProjectLayout
    environment: Mapping[str, str]

    def run(self, provenance: Provenance, log: Callable[[bytes], None]) -> int:
        """Returns their exit status. Until all results are back, files here say that they did not start."""
        job, out = self.options.job, self.options.out
        shards = [self.shard] if self.shard else job.shards
        attempts = [open_attempt(replace(self.options, shard=shard), provenance) for shard in shards]
        provenance = replace(provenance, attempt=max(attempt.header.attempt for attempt in attempts))
        expected = [str(FileName(job.id, shard, provenance.attempt)) for shard in shards]
        try:
            self._refuse_fork()
            with scratch_folder() as scratch:
                work, results = self._work(scratch / "checkout.tar.gz", provenance), scratch / "results"
                status = run_remotely(self._launcher(), work, results, log)
                if not all((results / name).is_file() for name in expected):
                    message = f"the remote machine exited with status {status} before any test ran"
                    raise CannotRun(message, "see its output above")
                try:
                    shutil.copytree(results, out, dirs_exist_ok=True)
                except OSError as error:
                    raise cannot_write(out, error) from error
        except CiflowError as error:
            for attempt in attempts:
                attempt.abandon(error.message)
            raise
        return status

    def _refuse_fork(self) -> None:
        if self.machine.has_launcher_credentials and read_event(self.environment).is_from_fork:
            name = self.options.job.machine_name
            raise CannotRun(
                f"a pull request from a fork does not get the credentials for the launcher of {name}",
                "review the commit, push it to a branch of this repository, and open a pull request for that",
            )

    def _launcher(self) -> Launcher:
        env = {**self.machine.env, **self.environment}
        return Launcher(command=str(self.machine.launcher), folder=self.options.folder, env=env)

    def _work(self, archive: Path, provenance: Provenance) -> RemoteWork:
        job, layout = self.options.job, self.layout
        _pack(archive, layout.root, self._files())
        env = {**self.machine.env, **job.suite.env, "GITHUB_RUN_ATTEMPT": str(provenance.attempt)}
        env |= {name: self.environment[name] for name in self._passed_on if name in self.environment}
        if provenance.commit:
            env["GITHUB_SHA"] = provenance.commit
        python = "own" if self.machine.own_python else "new"
        arguments = [layout.folder, layout.scripts, self.machine.gpu, python, job.id]
        if self.shard:
            arguments.append(str(self.shard))
        command = ["bash", "-c", _SCRIPT.read_text(encoding="utf-8"), _SCRIPT.name, *arguments]
        return RemoteWork(command=command, archive=archive, env=env, withheld=self.machine.secrets)

    @property
    def _passed_on(self) -> Sequence[str]:
        return (*_PASSED_ON, *self.options.job.suite.secrets)

    def _files(self) -> set[Path]:
        """What git tracks or would add. A workflow also sends its build; elsewhere, test.sh builds there."""
        root, out = self.layout.root, self.options.out.resolve()
        tracked = git_paths(root, "ls-files", "--recurse-submodules") or []
        others = git_paths(root, "ls-files", "--others", "--exclude-standard")
        untracked = _below([root]) if others is None else [root / name for name in others]
        added = {path for path in untracked if out not in path.parents}
        if (build := self.options.job.build) and self.environment.get("GITHUB_ACTIONS") == "true":
            folder = root / self.layout.folder
            outputs = [name for pattern in build.outputs for name in glob(pattern, root_dir=folder)]  # noqa: PTH207
            added.update(_below(Path(os.path.normpath(folder / name)) for name in outputs))
        self._refuse_secrets_in(added)
        files = {path for path in (*added, *(root / name for name in tracked)) if os.path.lexists(path)}
        script = root / self.layout.scripts / "test.sh"
        if script not in files:
            raise BadInput(f"{script} is missing, or ignored by git", "run `ciflow render` to write it")
        return files

    def _refuse_secrets_in(self, files: Iterable[Path]) -> None:
        """As when one of the machine's `steps` writes an ssh key into the checkout."""
        names = [name for name in self.machine.secrets if name not in self._passed_on]
        values = {name: os.fsencode(self.environment.get(name, "").strip()) for name in names}
        values = {name: value for name, value in values.items() if len(value) >= _SHORTEST_SECRET}
        for path in files:
            if values and path.is_file() and not path.is_symlink():
                content = path.read_bytes()
                for name, value in values.items():
                    if value in content:
                        message = f"{path} contains the secret {name}, and would be sent with the checkout"
                        raise BadInput(message, "keep that file outside the checkout, or have git ignore it")


def _below(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield path
        if not path.is_symlink():
            yield from (inner for inner in path.rglob("*") if ".git" not in inner.relative_to(path).parts)


def _pack(archive: Path, root: Path, files: Iterable[Path]) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    try:
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            for path in sorted(files):
                tar.add(path, path.relative_to(root), recursive=False, filter=without_owner)
    except OSError as error:
        if error.filename:
            raise CannotRun(f"cannot send {error.filename}: {error.strerror}") from error
        raise cannot_write_temporary(error) from error
