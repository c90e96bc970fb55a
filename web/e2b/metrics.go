package e2b

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// metricsStep is how far apart E2B's samples are.
const metricsStep = 5 * time.Second

// metrics gives one sample, of now, if that is in the range asked for. It does not wake a sandbox.
func metrics(ctx context.Context, r *request, _ none) (int, any, error) {
	info, err := r.session.Describe(ctx)
	if err != nil {
		return 0, nil, err
	}
	now, step := time.Now().UTC(), int64(metricsStep.Seconds())
	start, _ := strconv.ParseInt(r.URL.Query().Get("start"), 10, 64) // Without one the range has no start.
	end, noEnd := strconv.ParseInt(r.URL.Query().Get("end"), 10, 64)
	if info.State != proto.Running || now.Unix()+step < start || noEnd == nil && now.Unix()-step > end {
		return http.StatusOK, []object{}, nil
	}
	used, err := r.session.Measure(ctx)
	return http.StatusOK, []object{{
		"timestamp":     now,
		"timestampUnix": now.Unix(),
		"cpuCount":      info.CPUs,
		"cpuUsedPct":    used.CPUPercent,
		"memUsed":       used.MemoryUsed,
		"memTotal":      used.MemoryTotal,
		"memCache":      used.MemoryCached,
		"diskUsed":      used.DiskUsed,
		"diskTotal":     used.DiskTotal,
	}}, err
}
