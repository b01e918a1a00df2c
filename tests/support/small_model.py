"""A model with a data source of its own, a ready-made layer and a dropout, and a step that Ctrl-C interrupts."""

import itertools

import numpy as np
from steps import ctrl_c_at, encode, node_of, trainer_of
from support import TrainedLayer

import pympsnn as mps
from pympsnn import checkpoint, layers


def adam_of(device):
    return mps.MPSNNOptimizerAdam(device, learning_rate=0.125)


def everything(path, objects):
    checkpoint.save(path, objects)
    return path.read_bytes()


class UserLayer(TrainedLayer):
    def __init__(self, device):
        super().__init__(adam_of(device), np.ones((2, 1, 1, 2)), moments=("input_momentum", "input_velocity"))

    def checkpoint_parts(self):
        return {"values": self.state, "adam": self.optimizer, "moments": self.moments}


class Model:
    def __init__(self, device):
        self.own, self.norm = UserLayer(device), layers.BatchNormalization(2, optimizer=adam_of(device))
        dropout = mps.MPSCNNDropoutNode(node_of(self.norm, node_of(self.own)).result_image, 0.75, seed=3)
        self.graph, self.x = trainer_of(device, dropout), np.random.default_rng(0).normal(size=(3, 2, 2, 2))

    def checkpoint_parts(self):
        return {"own": self.own, "norm": self.norm, "graph": self.graph}

    def encode(self, commands):
        encode(self.graph, commands, self.x, target=self.x)


def interrupt_everywhere(folder, has_with):
    device = mps.MTLCreateSystemDefaultDevice()
    queue = device.new_command_queue()
    model, path = Model(device), folder / "now"
    first = everything(folder / "first", model)
    with queue.command_buffer() as commands:
        model.encode(commands)
    second = everything(path, model)
    for nth in itertools.count(1, 3):
        checkpoint.restore(folder / "first", model)
        commands = mps.MPSCommandBuffer(queue)
        try:
            with ctrl_c_at(nth):
                if has_with:
                    with commands:
                        model.encode(commands)
                else:
                    model.encode(commands)
                    commands.commit()
                    commands.wait_until_completed()
            break
        except KeyboardInterrupt:
            is_committed = commands.status != mps.MTLCommandBufferStatus.NOT_ENQUEUED
            assert (model.own.weights() != 1).any() == (model.norm.numpy()["beta"] != 0).any() == is_committed
            assert everything(path, model) == (second if is_committed else first)
            commands.discard()
            assert model.own.optimizer.time_step == is_committed
    return nth
