package router

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/carrel-vm/carrel/proto"
)

// probes takes no credential, so its figures are of the whole fleet and name no tenant.
func (g *Gateway) probes() http.Handler {
	mux, registry := http.NewServeMux(), prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(g.collect))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	// It stays ready through an outage of the API server, when it routes by what it last heard.
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !g.isReady() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return mux
}

var (
	nodesMetric    = prometheus.NewDesc("carrel_fleet_nodes", "Nodes that have a lease.", []string{"state"}, nil)
	sessionsMetric = prometheus.NewDesc("carrel_fleet_sessions", "Sessions that exist.", []string{"state"}, nil)
	demandMetric   = prometheus.NewDesc("carrel_fleet_demand_nodes",
		"How many nodes the running sessions would fill. Autoscale on this.", nil, nil)
	// Scrapers often add a label "node" of their own, for the gateway's host.
	loadMetric    = prometheus.NewDesc("carrel_fleet_load", "How full a node is, from 0 to 1.", []string{"carrel_node"}, nil)
	journalMetric = prometheus.NewDesc("carrel_fleet_journal_failing",
		"1 while a node cannot write its journal, and so runs nothing.", []string{"carrel_node"}, nil)
)

func (g *Gateway) collect(to chan<- prometheus.Metric) {
	nodes := map[proto.NodeState]int{proto.NodeReady: 0, proto.NodeDraining: 0, proto.NodeDown: 0}
	demand := 0.0
	for _, node := range g.nodeList.All() {
		nodes[node.State]++
		if node.State == proto.NodeDown {
			continue
		}
		// One with no room is full, whatever it lacks.
		load := 1 - float64(node.FreeMB)/float64(max(1, node.UsedMB+node.FreeMB))
		demand += load
		to <- prometheus.MustNewConstMetric(loadMetric, prometheus.GaugeValue, load, node.Name)
		failing := 0.0
		if node.JournalFailing {
			failing = 1
		}
		to <- prometheus.MustNewConstMetric(journalMetric, prometheus.GaugeValue, failing, node.Name)
	}
	to <- prometheus.MustNewConstMetric(demandMetric, prometheus.GaugeValue, demand)
	for state, count := range nodes {
		to <- prometheus.MustNewConstMetric(nodesMetric, prometheus.GaugeValue, float64(count), string(state))
	}
	for state, count := range g.directory.count(g.nodeList) {
		to <- prometheus.MustNewConstMetric(sessionsMetric, prometheus.GaugeValue, float64(count), string(state))
	}
}
