"""Made-up sandbox reports and Volatility output."""

import hashlib
import json

DUMP = {
    "pslist": [
        {"PID": 4, "PPID": 0, "Threads": 10, "Handles": 100, "Wow64": False},
        {"PID": 8, "PPID": 4, "Threads": 2, "Handles": None, "Wow64": True},
        {"PID": 9, "PPID": 4, "Threads": 3, "Handles": 50, "Wow64": False},
    ],
    "dlllist": [{"PID": 8}, {"PID": 8}, {"PID": 9}],
    "handles": [{"PID": 4, "Type": kind} for kind in ("File", "File", "Key", "Mutant")],
    "ldrmodules": [
        {"InLoad": True, "InInit": False, "InMem": True},
        {"InLoad": True, "InInit": True, "InMem": False},
    ],
    "malfind": [
        {"PID": 8, "CommitCharge": pages, "Protection": "PAGE_EXECUTE_READWRITE"} for pages in (1, 4)
    ],
    "psxview": [{"pslist": seen, "psscan": True, "thrdscan": True, "csrss": False} for seen in (True, False)],
    "modules": [{"Name": "ntoskrnl.exe"}],
    "svcscan": [
        {"Type": "SERVICE_KERNEL_DRIVER", "State": "SERVICE_RUNNING"},
        {"Type": "SERVICE_WIN32_OWN_PROCESS|SERVICE_INTERACTIVE_PROCESS", "State": "SERVICE_STOPPED"},
    ],
    "callbacks": [{"Type": "GenericKernelCallback", "Module": None}, {"Type": "Other", "Module": "ntoskrnl"}],
}


def cuckoo(calls, target=None, hashes=("md5", "sha1", "sha256")):
    """The first process makes no call, as in Cuckoo's own reports, and two others share the calls."""
    logged = [{"arguments": {"api": "Decoy", "size": 2**64}, "api": name, "time": 1.5} for name in calls]
    processes = [{"calls": part} for part in ([], logged[:3], logged[3:])]
    report = {"signatures": [{"call": {"api": "Decoy"}}], "behavior": {"processes": processes}}
    if target is not None:
        report["target"] = {"file": {name: hashlib.new(name, target).hexdigest() for name in hashes}}
    return report


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def save_dump(folder, plugins=DUMP):
    for plugin, rows in plugins.items():
        save(folder / f"windows.{plugin}.json", [row | {"__children": []} for row in rows])
    return folder
