import pytest

from fsbench.errors import UserError
from fsbench.launch import resources

from .helpers import TINY


def test_flags_win_over_the_profile_and_that_over_sbatch_variables(monkeypatch):
    for name in "ACCOUNT", "QOS", "PARTITION":
        monkeypatch.setenv(f"SBATCH_{name}", "variable")
    (profile := resources.usual_profile()).parent.mkdir(parents=True)
    profile.write_text('partition = "profile"\nqos = 7\ngpus = 0\nsetup = "module load cuda"\n')
    found = resources.load({"partition": "flag"})
    assert (found.partition, found.qos, found.account) == ("flag", "7", "variable")
    assert found.setup == ("module load cuda",) and not found.has_gpu


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        (90, 90),
        ("90m", 90),
        ("1.5h", 90),
        ("2d", 2880),
        ("01:30:00", 90),
        ("1-12:00:01", 2161),
        ("1-12", 2160),
    ],
)
def test_times(text, minutes):
    assert resources.load({"time": text}).time == minutes


def test_a_time_that_toml_reads_as_a_clock(tmp_path):
    (tmp_path / "profile.toml").write_text("time = 12:00:00")
    assert resources.load(profile=tmp_path / "profile.toml").time == 720


@pytest.mark.parametrize(("text", "memory"), [(32, "32G"), ("32 GB", "32G"), ("500m", "500M")])
def test_memory(text, memory):
    assert resources.load({"memory": text}).memory == memory


@pytest.mark.parametrize(
    "flags",
    [
        {"time": "12:00"},  # hours to a person, and minutes to SLURM
        {"time": 0},
        {"memory": "lots"},
        {"memory": 32000},  # megabytes to SLURM
        {"gpus": 4},
        {"partition": "a\nb"},
        {"partition": ["a", "b"]},
        {"sbatch": {"array": "0-9"}},
        {"sbatch": {"comment": "a\n"}},
    ],
)
def test_what_slurm_would_misread_is_refused(flags):
    with pytest.raises(UserError, match=next(iter(flags))):
        resources.load(flags)


def test_a_mistake_in_the_profile_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FSBENCH_CLUSTER", str(profile := tmp_path / "mine.toml"))
    with pytest.raises(UserError, match="Cannot read"):
        resources.load()
    profile.write_text('partiton = "gpu"')
    with pytest.raises(UserError, match=r"mine\.toml.*Did you mean partition"):
        resources.load()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--executor", "slurm"], "no SLURM here"),
        (["--executor", "slrum"], "Did you mean slurm"),
        (["--partition", "gpu"], "Add --executor slurm"),
        (["--executor", "inline", "--jobs", 2], "one run at a time"),
    ],
)
def test_work_never_runs_elsewhere_than_asked(cli, results, tmp_path, monkeypatch, flags, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, err = cli("run", "--method", "pn", *TINY, *flags)
    assert status == 1 and message in err and not results.exists()
