package main

import (
	"fmt"
	"io"

	"github.com/sharding/sharding/analysis"
)

const (
	evenEnough = 1.1
	maxListed  = 12
	// With fewer keys on a node, chance alone makes some a tenth busier.
	manyKeysPerNode = 1000
)

// remedy returns the better of salting and pinning, or no words if neither
// helps. Pins need no change to readers, so they win if they are enough.
func (r result) remedy() (words string, traffic analysis.Balance) {
	salting, pinning := r.Salting, r.Pinning
	switch {
	case len(pinning.Keys) > 0 && pinning.Traffic.PeakToMean <= max(evenEnough, salting.Traffic.PeakToMean):
		return counted(float64(len(pinning.Keys)), "key") + " pinned", pinning.Traffic
	case len(salting.Keys) > 0:
		return counted(float64(len(salting.Keys)), "key") + " salted", salting.Traffic
	}
	return "", r.Before.Traffic
}

func (c *comparison) writeAdvice(w io.Writer) {
	r := c.advised
	peak := r.Before.Traffic.PeakToMean
	fmt.Fprintf(w, "\nUnder %s on %s, the busiest has %.2f times its share of the traffic.\n", r.name, counted(float64(len(c.from)), "node"), peak)
	fmt.Fprintf(w, "No placement of whole keys can do better than %.2f. The hottest key, %s, has %s of the traffic.\n",
		r.Floor, brief(c.Hottest[0].Key, 60), percent(c.Hottest[0].Traffic/c.Traffic))

	shares := map[string]string{}
	for _, key := range c.Hottest {
		shares[key.Key] = percent(key.Traffic / c.Traffic)
	}
	var salted, pinned []string
	for _, k := range r.Salting.Keys {
		salted = append(salted, fmt.Sprintf("%q\t%s\t%d ways", k.Key, shares[k.Key], k.Ways))
	}
	for _, k := range r.Pinning.Keys {
		pinned = append(pinned, fmt.Sprintf("%q\t%s\tto %q", k.Key, shares[k.Key], k.Node))
	}
	c.writeKeys(w, "Salting", salted, r.Salting.Traffic)
	c.writeKeys(w, "Pinning", pinned, r.Pinning.Traffic)

	switch {
	case len(salted)+len(pinned) > 0:
	case peak <= evenEnough:
		fmt.Fprintln(w, "That is even, so choose a strategy by what a change moves.")
	case c.Keys < manyKeysPerNode*len(c.from):
		fmt.Fprintln(w, "Neither salting nor pinning would help. With so few keys for each node, chance plays a large part.")
	default:
		fmt.Fprintln(w, "Neither salting nor pinning would help, so try another strategy or shard key.")
	}
}

func (c *comparison) writeKeys(w io.Writer, remedy string, rows []string, traffic analysis.Balance) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(w, "\n%s %s gives %.2f:\n", remedy, counted(float64(len(rows)), "key"), traffic.PeakToMean)
	if c.all || len(rows) <= maxListed {
		writeTable(w, "  ", rows)
		return
	}
	writeTable(w, "  ", rows[:maxListed])
	fmt.Fprintf(w, "  and %d more, which -all lists\n", len(rows)-maxListed)
}

func (c *comparison) writeTraps(w io.Writer) {
	if tags := c.result("Slots").Tags; len(tags) > 0 {
		fmt.Fprintf(w, "\nTrap: default Slots, like Redis Cluster, hashes only the hash tag, the text between { and }.\n"+
			"So all %s with the tag %s are on one node. If the braces are not meant as a tag,\n"+
			"build Slots with WithHash(sharding.XXHash), which turns tags off.\n", counted(float64(tags[0].Keys), "key"), brief(tags[0].Tag, 60))
	}
	form := "the keys look like " + c.Rising
	if c.Rising == "" {
		form = "the keys are in rising order"
	}
	if c.Rising != "" || c.input.ascending() {
		fmt.Fprintf(w, "\nTrap: %s. If new keys rise too, KeyRange sends them all to one node,\n"+
			"however even it looks above. Hash them, or begin each with a bucket: see keys.Buckets.\n", form)
	}
}
