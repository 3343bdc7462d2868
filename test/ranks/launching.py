"""Starts ranks on this machine. They talk through shared memory, and their launcher on loopback."""

import os

LOCAL = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
}
os.environ.update(LOCAL)
LIMIT_S = 600  # Only a hang gets near it.


def mpirun(*commands):
    """A rank for each command."""
    words = ["mpirun", "--oversubscribe", "--bind-to", "none"]
    for rank, command in enumerate(commands):
        # NCCL lets ranks share a GPU only if it takes them to be on different hosts.
        words += ["-n", "1", "-x", f"NCCL_HOSTID=host{rank}", *map(str, command), ":"]
    return words[:-1]
