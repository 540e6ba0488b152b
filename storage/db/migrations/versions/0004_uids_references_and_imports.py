"""Identifiers for runs and pair sets that, unlike row ids, are not reused after a backup is restored.

Also records whether the environment's reward measures each pair set's goal, and which import added a row.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table in ("runs", "pair_sets"):
        op.add_column(table, sa.Column("uid", sa.Text()))
        # Existing run directories and VAE files are named after the row id.
        op.execute(f"UPDATE {table} SET uid = CAST(id AS TEXT)")
    op.add_column("questions", sa.Column("corrected_label_ids", sa.JSON(none_as_null=True)))
    op.add_column("pair_sets", sa.Column("reward_is_reference", sa.Boolean(), nullable=False, server_default="1"))
    op.add_column("pair_sets", sa.Column("ignored_goal", sa.Text()))
    op.create_table("pending_imports", sa.Column("id", sa.Integer(), primary_key=True), sqlite_autoincrement=True)
    for table in ("pair_sets", "pairs", "labels"):
        op.add_column(table, sa.Column("import_id", sa.Integer()))
    _mark_custom_goals(op.get_bind())


def _mark_custom_goals(connection: sa.Connection) -> None:
    """Clear `reward_is_reference` of each pair set whose goal differs from its task's released goal.

    A simulated run whose goal no person or VLM was asked about was trained and labelled for the task's goal.
    It gets that goal, and its own text moves to `ignored_goal`.
    """
    pair_sets = connection.execute(sa.text("SELECT id, task, goal FROM pair_sets WHERE task NOT NULL AND goal != ''"))
    for pair_set_id, task, goal in pair_sets.all():
        task_goal = _RELEASED_GYM_GOAL if task.startswith("gym:") else _RELEASED_GOALS.get(task)
        if task_goal in (None, goal.strip()):  # None for an MDP, which defines both its goal and its reward.
            continue
        parameters = {"id": pair_set_id, "task_goal": task_goal}
        was_ignored = connection.scalar(sa.text(_GOAL_WAS_IGNORED), parameters)
        change = "ignored_goal = goal, goal = :task_goal" if was_ignored else "reward_is_reference = 0"
        connection.execute(sa.text(f"UPDATE pair_sets SET {change} WHERE id = :id"), parameters)


_GOAL_WAS_IGNORED = """
    SELECT EXISTS (
        SELECT 1 FROM runs JOIN pair_sets ON pair_sets.id = runs.pair_set_id AND pair_sets.name = runs.name
        WHERE pair_sets.id = :id AND runs.kind = 'train' AND runs.teacher != 'human' AND runs.teacher NOT LIKE 'vlm:%'
    ) AND NOT EXISTS (
        SELECT 1 FROM labels JOIN pairs ON pairs.id = labels.pair_id JOIN teachers ON teachers.id = labels.teacher_id
        WHERE pairs.pair_set_id = :id AND teachers.kind != 'simulated'
    ) AND NOT EXISTS (SELECT 1 FROM questions WHERE pair_set_id = :id)
"""

# The goals of release 0.1.0. They must not follow later changes to `pbrl/tasks/goals.toml`.
_RELEASED_GYM_GOAL = "Choose the clip that does the task better."
_RELEASED_GOALS = {
    "cartpole": "Keep the brown pole upright on the black cart.",
    "acrobot-swingup": "Swing the double pendulum up and hold its tip on the target.",
    "acrobot-swingup-sparse": "Swing the double pendulum up and hold its tip on the target.",
    "ball-in-cup-catch": "Swing the ball into the cup and keep it there.",
    "cartpole-balance": "Keep the pole upright, with the cart near the centre.",
    "cartpole-balance-sparse": "Keep the pole upright, with the cart near the centre.",
    "cartpole-swingup": "Swing the pole up and keep it upright, with the cart near the centre.",
    "cartpole-swingup-sparse": "Swing the pole up and keep it upright, with the cart near the centre.",
    "cartpole-two-poles": "Swing both poles up and keep them upright.",
    "cartpole-three-poles": "Swing all three poles up and keep them upright.",
    "cheetah-run": "Run to the right as fast as possible.",
    "dog-stand": "Stand upright on all four legs.",
    "dog-walk": "Stay upright and walk forward.",
    "dog-trot": "Stay upright and trot forward.",
    "dog-run": "Stay upright and run forward.",
    "dog-fetch": "Fetch the ball and bring it to the target.",
    "finger-spin": "Keep the hinged body spinning.",
    "finger-turn-easy": "Turn the hinged body until its tip is on the target.",
    "finger-turn-hard": "Turn the hinged body until its tip is on the target.",
    "fish-upright": "Turn the fish upright and keep it so.",
    "fish-swim": "Swim to the target and stay upright.",
    "hopper-stand": "Stand up and stay standing.",
    "hopper-hop": "Stand up and hop to the right.",
    "humanoid-stand": "Stand up and stay standing.",
    "humanoid-walk": "Stand up and walk.",
    "humanoid-run": "Stand up and run.",
    "humanoid-run-pure-state": "Stand up and run.",
    "humanoid-cmu-stand": "Stand up and stay standing.",
    "humanoid-cmu-walk": "Stand up and walk.",
    "humanoid-cmu-run": "Stand up and run.",
    "manipulator-bring-ball": "Bring the ball to its target.",
    "manipulator-bring-peg": "Bring the peg to its target.",
    "manipulator-insert-ball": "Put the ball into the basket.",
    "manipulator-insert-peg": "Put the peg into the slot.",
    "pendulum-swingup": "Swing the pendulum up and keep it upright.",
    "point-mass-easy": "Move the ball onto the target in the centre.",
    "point-mass-hard": "Move the ball onto the target in the centre.",
    "quadruped-walk": "Stay upright and walk forward.",
    "quadruped-run": "Stay upright and run forward.",
    "quadruped-escape": "Stay upright and climb out of the bowl, far from its centre.",
    "quadruped-fetch": "Push the ball to the target in the centre.",
    "reacher-easy": "Put the arm's tip on the target and hold it there.",
    "reacher-hard": "Put the arm's tip on the target and hold it there.",
    "stacker-stack-2": "Put a box on the target and move the hand away.",
    "stacker-stack-4": "Put a box on the target and move the hand away.",
    "swimmer-swimmer6": "Swim until the nose is on the target.",
    "swimmer-swimmer15": "Swim until the nose is on the target.",
    "walker-stand": "Stand up tall and stay upright.",
    "walker-walk": "Stand up tall and walk to the right.",
    "walker-run": "Stand up tall and run to the right.",
    "assembly": "Pick up the ring and put it on the peg.",
    "basketball": "Put the ball through the hoop.",
    "bin-picking": "Move the cube from one bin into the other.",
    "box-close": "Put the lid on the box.",
    "button-press": "Push the red button all the way in.",
    "button-press-topdown": "Push the button down from above.",
    "button-press-topdown-wall": "Reach past the wall and push the button down.",
    "button-press-wall": "Reach past the wall and push the button in.",
    "coffee-button": "Push the coffee machine's button.",
    "coffee-pull": "Pull the mug from the machine to the target.",
    "coffee-push": "Push the mug under the coffee machine.",
    "dial-turn": "Turn the dial to the target.",
    "disassemble": "Lift the ring off the peg.",
    "door-close": "Close the door.",
    "door-lock": "Turn the lock down to lock the door.",
    "door-open": "Open the door.",
    "door-unlock": "Turn the lock up to unlock the door.",
    "drawer-close": "Push the drawer shut.",
    "drawer-open": "Pull the drawer open.",
    "faucet-close": "Turn the tap's handle clockwise to the target.",
    "faucet-open": "Turn the tap's handle anticlockwise to the target.",
    "hammer": "Pick up the hammer and drive the nail into the block.",
    "hand-insert": "Put the block down into the hole.",
    "handle-press": "Press the handle down.",
    "handle-press-side": "Press the handle down.",
    "handle-pull": "Pull the handle up.",
    "handle-pull-side": "Pull the handle up.",
    "lever-pull": "Pull the lever up.",
    "peg-insert-side": "Pick up the peg and put it into the hole.",
    "peg-unplug-side": "Pull the peg out of its socket.",
    "pick-out-of-hole": "Lift the puck out of the hole to the target.",
    "pick-place": "Pick up the puck and hold it at the target.",
    "pick-place-wall": "Carry the puck over the wall to the target.",
    "plate-slide": "Slide the plate into the cabinet.",
    "plate-slide-back": "Slide the plate out of the cabinet.",
    "plate-slide-back-side": "Slide the plate out of the cabinet.",
    "plate-slide-side": "Slide the plate into the cabinet.",
    "push": "Push the puck to the target.",
    "push-back": "Pull the block back to the target.",
    "push-wall": "Push the puck round the wall to the target.",
    "reach": "Move the gripper to the target.",
    "reach-wall": "Move the gripper over the wall to the target.",
    "shelf-place": "Pick up the block and put it on the shelf.",
    "soccer": "Push the ball into the goal.",
    "stick-pull": "Use the stick to pull the flask to the target.",
    "stick-push": "Use the stick to push the flask to the target.",
    "sweep": "Sweep the block to the target at the table's edge.",
    "sweep-into": "Sweep the cube into the hole.",
    "window-close": "Slide the window shut.",
    "window-open": "Slide the window open.",
}
