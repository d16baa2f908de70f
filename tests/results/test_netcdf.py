import os
import stat

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from mlxgp_pymc.results import netcdf


@pytest.fixture
def tree():
    draws = np.random.default_rng(0).normal(size=(2, 50, 2))
    posterior = xr.Dataset(
        {"bruit é $x$": (("chain", "draw", "expert"), draws, {"units": "seconds"})},
        coords={"chain": [0, 1], "draw": np.arange(50), "expert": ["on/off", "café"]},
        attrs={"tuned": True, "steps": {"nuts": None}, "library": "pymc"},
    )
    observed = xr.Dataset(
        {"seen": ("site", [True, False]), "nothing": ("empty", np.zeros(0))},
        coords={
            "site": pd.date_range("2024-03-31", periods=2, tz="Europe/Berlin"),
            "group": ("site", np.array([1, "1"], object)),
            "user": pd.Index(["a", "b"]),
        },
    )
    return xr.DataTree.from_dict({"posterior": posterior, "observed_data": observed})


@pytest.fixture
def saved(tree, tmp_path):
    netcdf.write(tmp_path / "fit.nc", "toy", tree, {"a/b": np.arange(5000.0)})
    return tmp_path / "fit.nc"


def test_a_round_trip_is_exact(saved, tree):
    kind, back, state, _ = netcdf.read(saved)
    assert kind == "toy"
    xr.testing.assert_identical(back, tree)
    np.testing.assert_array_equal(state["a/b"], np.arange(5000.0))


def test_arviz_opens_the_file(saved, tree):
    with az.from_netcdf(saved) as opened:
        pd.testing.assert_frame_equal(az.summary(opened), az.summary(tree))


def test_what_was_read_can_be_saved_over_its_own_file(saved, tree):
    netcdf.write(saved, *netcdf.read(saved)[:3])
    xr.testing.assert_identical(netcdf.read(saved)[1], tree)


@pytest.mark.parametrize("room", [100, 30_000])
def test_a_full_disk_raises_and_leaves_the_older_file(saved, tree, room):
    resource = pytest.importorskip("resource")
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            netcdf.write(saved, "toy", tree, {"other": np.arange(9000.0)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_saving_again_keeps_the_permissions_and_never_widens_them(saved, tree, mode, monkeypatch):
    saved.chmod(mode)
    while_writing = []
    monkeypatch.setattr(os, "fsync", lambda file: while_writing.append(os.fstat(file).st_mode))
    netcdf.write(saved, "toy", tree, {})
    assert stat.S_IMODE(saved.stat().st_mode) == mode
    assert [stat.S_IMODE(seen) & ~mode for seen in while_writing] == [0]


def test_a_new_file_has_the_usual_permissions(saved):
    saved.with_name("other").touch()
    assert saved.stat().st_mode == saved.with_name("other").stat().st_mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_saving_again_keeps_the_owner_and_group(saved, tree):
    os.chown(saved, 1234, 4321)
    netcdf.write(saved, "toy", tree, {})
    assert (saved.stat().st_uid, saved.stat().st_gid) == (1234, 4321)


def test_saving_through_a_link_replaces_what_it_points_to(saved, tree):
    link = saved.with_name("latest.nc")
    link.symlink_to(saved)
    netcdf.write(link, "other", tree, {})
    assert link.is_symlink()
    assert netcdf.read(saved).kind == "other"


@pytest.mark.parametrize("kept", [0.0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_called_truncated(saved, kept):
    contents = saved.read_bytes()
    saved.write_bytes(contents[: int(kept * len(contents))])
    with pytest.raises(ValueError, match="truncated"):
        netcdf.read(saved)


def test_changed_bytes_in_the_state_are_noticed(saved):
    number = np.float64(4321).tobytes()
    saved.write_bytes(saved.read_bytes().replace(number, bytes(8)))
    with pytest.raises(ValueError, match="damaged"):
        netcdf.read(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = netcdf.FORMAT_VERSION + 1
    with pytest.raises(ValueError, match=r"newer.*Upgrade"):
        netcdf.read(saved)


def test_other_files_are_named_for_what_they_are(tmp_path):
    (tmp_path / "data.csv").write_text("times,accel\n1,2\n")
    with pytest.raises(ValueError, match="not a netCDF"):
        netcdf.read(tmp_path / "data.csv")
    xr.Dataset({"a": ("x", [1])}).to_netcdf(tmp_path / "plain.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="holds no model"):
        netcdf.read(tmp_path / "plain.nc")


def test_a_bad_destination_is_named(tree, tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        netcdf.write(tmp_path / "missing" / "fit.nc", "toy", tree, {})
    with pytest.raises(IsADirectoryError, match="Add a file name"):
        netcdf.write(tmp_path, "toy", tree, {})


def test_many_variables_are_stacked_in_the_file_and_come_back_apart(tree, tmp_path):
    rng, posterior = np.random.default_rng(1), tree["posterior"].to_dataset()
    many = {f"scale {at}": (("chain", "draw"), rng.normal(size=(2, 50))) for at in range(600)}
    many |= {f"count {at}": ("expert", rng.integers(9, size=2), {"at": at}) for at in range(20)}
    tree["posterior"] = posterior.assign(many)
    netcdf.write(tmp_path / "many.nc", "toy", tree, {})
    back = netcdf.read(tmp_path / "many.nc").tree
    xr.testing.assert_identical(back, tree)
    assert back["posterior"]["count 3"].dtype == int
    with az.from_netcdf(tmp_path / "many.nc") as seen:
        stack = seen["posterior"]["mlxgp_pymc_stack_1"]
        found = stack.sel(mlxgp_pymc_stack_1_name="scale 7")
        np.testing.assert_array_equal(found, many["scale 7"][1])
        assert len(seen["posterior"].data_vars) == 3
