"""A small table with two clusters, and functions that fit it and read the output."""

import csv

import numpy as np
from command_runner import run_command

CLEAN = "name,x,y\na,0.5,1\nb,1.5,3\nc,1,2\nd,20.5,11\ne,21.5,13\nf,21,12\n"
BODY = CLEAN.partition("\n")[2]
POINTS = np.array([[0.5, 1], [1.5, 3], [1, 2], [20.5, 11], [21.5, 13], [21, 12]])
CENTERS = [[1, 2], [21, 12]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def fit_centers(arguments="in.csv", scale="--scale none"):
    run_command(f"fit {arguments} {scale} -k 2 --drop-incomplete --centers centers.npy")
    return sorted(np.load("centers.npy").round(9).tolist())


def read_rows(name, separator=","):
    with open(name, encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=separator))
