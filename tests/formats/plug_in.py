"""Its source is part of the names in `v2-job-names.json`, so it must never change."""

import mctg


class MineSettings(mctg.JointSettings):
    width: int = 4
    best_of: int = 1


class Mine(mctg.JointMethod):
    Settings = MineSettings
