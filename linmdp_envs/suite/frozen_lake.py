"""LinearFrozenLake-v0: Gymnasium's FrozenLake-v1, with its model."""

import gymnasium as gym

from linmdp_envs import checks
from linmdp_envs.environments.env import LinearMDPEnv
from linmdp_envs.environments.rendering import Board
from linmdp_envs.environments.toy_text import toy_text_model


class FrozenLakeEnv(LinearMDPEnv):
    def __init__(
        self,
        map_name: str = "4x4",
        is_slippery: bool = True,
        horizon: int = 100,
        reward_noise: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        checks.one_of("map_name", map_name, ("4x4", "8x8"))
        checks.flag("is_slippery", is_slippery)
        lake = gym.make("FrozenLake-v1", map_name=map_name, is_slippery=is_slippery)
        super().__init__(toy_text_model(lake, horizon), reward_noise, render_mode)
        tiles = lake.get_wrapper_attr("desc")
        cells = tiles.tobytes().decode().translate(str.maketrans("SFH", "..x"))
        self.board = Board(cells + " ", len(tiles))
