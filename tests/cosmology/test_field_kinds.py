"""The names are those that each code's output routines write."""

import struct

import numpy as np
import pytest
import zarr

import gpuzarr
from tests.support.snapshots import write_hdf5

RULES = {
    "time or scale factor": """
        GFM_StellarFormationTime StellarFormationTime FormationTime TimeStep TimeStepHydro Ascale
        BirthScaleFactors BirthTimes FormationScaleFactors LastAGNFeedbackScaleFactors
        LastHighEddingtonFractionTimes MaximalTemperatureScaleFactors JetTimeSteps
        StarFormationRates DelayTime DelayTime_HIIRegion_Cooling ProtoStellarAge
        TimeDistribOfStarFormation AExpMaximumTemperature BH_TimeLastMerger tform timeform
        BirthRedshift z_max_density TimeOfMaxVelocity""",
    "count, flag or ID": """
        BH_Progs BH_NProgs OStarNumber CausticCounter ProtoStellarStage PICParticleType ParentID
        FeedbackNumberOfHeatingEvents NumberOfMergers ParticleIDGenerationNumber GroupNumber
        FlagHighDensity""",
    "mass": "Masses GFM_InitialMass BH_Mass ZAMS_Mass",
    "unknown field": """
        FluidQuantities GFM_StellarPhotometrics OnEquationOfState LastCaustic Spins Qx7
        BH_CumEgyInjection_QM LogTemperature SnapshotOfMaxDensity ShockIndicators coolontime""",
    "physical quantity": """
        Density Densities InternalEnergies Entropies ElectronAbundance ElectronNumberDensities
        GFM_Metallicity GFM_Metals StarFormationRate SmoothingLength SubfindHsml SubfindVelDisp
        Potential Machnumber BH_Mdot DensitiesAtLastAGNEvent MetalMassFractionsFromSNIa Softenings
        VelocityDivergenceTimeDifferentials ViscosityParameters RateOfChangeOfEntropy PhotonFluxes
        Temperature BirthDensities Radii""",
    "velocity": "Velocities BirthVel",
}


def plan_of(fields, tmp_path):
    [path] = write_hdf5(tmp_path / "snap", fields)
    report = gpuzarr.compress_store(path, tmp_path / "out.zarr", preset="cosmology", dry_run=True)
    return {array.path.split("/")[-1]: array for array in report.arrays}


@pytest.mark.parametrize("rule", RULES)
def test_each_field_gets_its_rule(rule, tmp_path):
    names = RULES[rule].split()
    plan = plan_of({f"PartType0/{name}": np.ones(5, "f4") for name in names}, tmp_path)
    assert {name: plan[name].rule for name in names} == dict.fromkeys(names, f"preset: {rule}")
    bounds = {"physical quantity": (None, 1e-3), "velocity": (1e-4, None)}.get(rule, (None, None))
    assert {(a.range_error, a.pointwise_error) for a in plan.values()} == {bounds}


def test_young_stars_keep_their_ages(tmp_path):
    born = (0.5 * (1 - np.geomspace(1e-4, 0.9, 500))).astype("f4")
    [hdf5] = write_hdf5(tmp_path / "snap", {"PartType4/GFM_StellarFormationTime": born})
    stars, tipsy = np.full((500, 11), 0.25, ">f4"), tmp_path / "run.00100"
    stars[:, 8] = born
    tipsy.write_bytes(struct.pack(">d6i", 0.5, 500, 3, 0, 0, 500, 0) + stars.tobytes())
    for path, name in ((hdf5, "GFM_StellarFormationTime"), (tipsy, "FormationTime")):
        gpuzarr.compress_store(path, tmp_path / name, preset="cosmology")
        np.testing.assert_array_equal(zarr.open_group(tmp_path / name)["PartType4"][name], born)
