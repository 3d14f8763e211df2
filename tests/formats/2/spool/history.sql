BEGIN TRANSACTION;
CREATE TABLE clusters (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, ad TEXT NOT NULL);
INSERT INTO "clusters" VALUES(1,'ann','{"ClusterId":"1","Owner":"\"ann\"","JobStatus":"1","JobUniverse":"5","Cmd":"\"/bin/work\"","Iwd":"\"/home/ann\"","UserLog":"\"log\"","Environment":"\"A=all\"","TotalSubmitProcs":"6"}');
CREATE TABLE jobs (
    position INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL,
    proc INTEGER NOT NULL,
    ad TEXT NOT NULL,
    UNIQUE (cluster, proc)
);
INSERT INTO "jobs" VALUES(1,1,4,'{"ProcId":"4","Arguments":"\"é 4\"","LastMatchTime":"1798714337","NumJobMatches":"1","JobStartDate":"1798714337","JobCurrentStartDate":"1798714337","JobRunCount":"1","NumShadowStarts":"1","LastJobStatus":"2","JobStatus":"4","EnteredCurrentStatus":"1798714337","JobCurrentStartExecutingDate":"1798714337","CpusProvisioned":"1","MemoryProvisioned":"128","DiskProvisioned":"1024","NumJobStarts":"1","RemoteUserCpu":"0.0","RemoteSysCpu":"0.0","CpusUsage":"0.0","ResidentSetSize":"0","MemoryUsage":"((ResidentSetSize + 1023) / 1024)","CumulativeRemoteUserCpu":"0.0","CumulativeRemoteSysCpu":"0.0","BytesSent":"0.0","BytesRecvd":"0.0","RemoteWallClockTime":"0.0","CumulativeSlotTime":"0.0","LastRemoteWallClockTime":"0.0","LastRunEndTime":"1798714337.1945443","LastRemoteHost":"\"slot1_1@worker.example\"","ExitBySignal":"false","ExitCode":"4","NumJobCompletions":"1","CompletionDate":"1798714337","CommittedTime":"0","JobFinishedHookDone":"1798714337","EnteredHistoryTime":"1798714337"}');
CREATE INDEX jobs_in_order ON jobs (cluster, position);
COMMIT;
PRAGMA user_version = 1;
