package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/keys"
)

// weights are the values of --weight.
type weights []string

func (w *weights) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(w), "weight", nil, "a node's capacity relative to 1, as `ID=WEIGHT`")
}

func (w weights) apply(nodes []sharding.Node) error {
	for _, arg := range w {
		id, text, _ := strings.Cut(arg, "=")
		weight, err := strconv.ParseFloat(text, 64)
		i := indexOf(nodes, id)
		if err != nil || !(weight > 0) || i < 0 {
			return usagef("--weight %s is not a node's ID and a positive number, as in b=1.5", name(arg))
		}
		nodes[i].Weight = weight
	}
	return nil
}

// A keyType says how a typed key becomes one that sorts. It is "" if it was not given.
type keyType string

func (k *keyType) register(cmd *cobra.Command) {
	cmd.Flags().Var(k, "key-type", "what the keys of key ranges are: int, time or text")
}

func (k *keyType) String() string { return string(*k) }
func (*keyType) Type() string     { return "TYPE" }

func (k *keyType) Set(text string) error {
	if *k = keyType(text); text != "text" && !k.ordered() {
		return errors.New("it must be int, time or text")
	}
	return nil
}

func (k keyType) ordered() bool { return k == "int" || k == "time" }

// routed returns the key that the application routes by. Where the keys of ranges
// could be numbers or text, a guess would name the wrong node.
func (k keyType) routed(typed string, ranged bool) (string, error) {
	sortable := map[keyType]string{}
	if n, err := strconv.ParseInt(typed, 10, 64); err == nil {
		sortable["int"] = keys.IntText(n)
	}
	for _, form := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(form, typed); err == nil {
			sortable["time"] = keys.TimeText(t)
		}
	}
	for kind, key := range sortable {
		if kind == k && ranged {
			return key, nil
		} else if k == "" && ranged && key != typed {
			return "", usagef("%s sorts one way as text and another as %s: give --key-type %[2]s or --key-type text", name(typed), kind)
		}
	}
	switch {
	case k.ordered() && !ranged:
		return "", usagef("--key-type %s is for key ranges, and this layout hashes its keys", k)
	case k.ordered():
		return "", usagef("%s is not of --key-type %s, as %s is", name(typed), k, map[keyType]string{"int": "-42", "time": "2026-03-01T12:00:00Z"}[k])
	}
	return typed, nil
}

// A byteRate is a flag such as 50MB.
type byteRate float64

func (r *byteRate) String() string { return strconv.FormatFloat(float64(*r), 'f', -1, 64) }
func (*byteRate) Type() string     { return "SIZE" }

func (r *byteRate) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || strings.Contains(text, ",") { // 1,5MB would be read as 15
		return errors.New("write it as in 50MB or 1.5GiB")
	}
	*r = byteRate(bytes)
	return nil
}

// parseShare reads 0.1 or 10%.
func parseShare(text string) (float64, error) {
	digits, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if percent {
		share /= 100
	}
	if err != nil || math.IsNaN(share) || share <= 0 || share > 1 {
		return 0, usagef("%s is not a share of the data, such as 10%% or 0.1", name(text))
	}
	return share, nil
}
