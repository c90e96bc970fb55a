package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"github.com/carrel-vm/carrel/desktop/config"
	"github.com/carrel-vm/carrel/fleet/kube"
	"github.com/carrel-vm/carrel/internal/paging"
	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/test/rig"
	"github.com/carrel-vm/carrel/test/rig/cluster"
)

// benchListing has a real node list the objects that a simulated one has written.
func benchListing() {
	parts, gateway, stop := startCluster()
	defer stop()
	node := must(parts.AddNode(rig.Path("bin", "carrel"), "real", false, ""))
	check(node.Start())
	awaitNodes(gateway, 1)
	settings := must(config.Load(parts.Dir, filepath.Join(node.Dir, "config.yaml"))).Fleet
	writer := &simulated{Cluster: must(kube.Connect(settings)), name: "gone", secret: must(kube.ReadSecret(settings.SecretFile))}

	var made []time.Time
	var smallest samples
	for _, count := range []int{1000, 10_000, 100_000} {
		more := make([]time.Time, count-len(made))
		sixteenAtOnce(len(more), func(i int) (err error) {
			more[i] = time.Now()
			_, err = writer.record(ctx)
			return err
		})
		made = append(made, more...)
		for want := fmt.Sprintf("carrel_fleet_sessions{state=\"lost\"} %g\n", float64(count)); !gateway.Reports(want); {
			time.Sleep(time.Second)
		}
		rest()
		var pages samples
		for i := range 15 {
			after := paging.Cursor(made[i*(count-600)/15], "")
			pages.time(func() { readPage(ctx, gateway, after) })
		}
		if smallest == nil {
			smallest = pages
		}
		at := fmt.Sprintf("%d sessions: ", count)
		compare(at+"a page of 500, from anywhere", pages, "of 1,000", smallest, 0.5)
		bound(at+"the gateway's memory, MiB", samples{privateMB(gateway.PID())}, 0)
		anonymousMB := float64(rig.ProcFigure(parts.API.PID(), "smaps_rollup", "Anonymous")) / 1024
		bound(at+"the API server's, MiB", samples{anonymousMB}, 0)
	}
}

func readPage(ctx context.Context, gateway *cluster.Member, after string) {
	address := gateway.URL + "/v1/sessions?after=" + url.QueryEscape(after)
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody))
	request.Header.Set("Authorization", "Bearer "+gateway.Token)
	response, err := http.DefaultClient.Do(request)
	check(err)
	defer response.Body.Close()
	var page proto.SessionList
	check(json.NewDecoder(response.Body).Decode(&page))
	if len(page.Sessions) != 500 || page.Next == "" {
		panic(fmt.Sprint("a page has ", len(page.Sessions), " sessions, with the status ", response.Status))
	}
}
