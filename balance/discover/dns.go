// Package discover finds the nodes of a [balance.Pool], in DNS or in a topology.
// Give its sources to [balance.Follow].
package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sharding/sharding"
	"github.com/sharding/sharding/balance"
	"github.com/sharding/sharding/internal/retry"
)

// DNSConfig configures [DNS] and [SRV]. The zero value works.
type DNSConfig struct {
	// Interval is the mean time between lookups, 5 seconds by default.
	Interval time.Duration
	// Resolver is net.DefaultResolver by default.
	Resolver *net.Resolver
}

const lookupTimeout = 15 * time.Second

// DNS finds a node for each address of the host in hostPort, as a Kubernetes
// headless service has one for each ready pod. A node's ID and Addr are both
// "address:port". AAAA records count only if there is no A record, so that a
// server with both is one node.
func DNS(hostPort string, cfg DNSConfig) balance.Source {
	return cfg.poll(func(ctx context.Context) ([]sharding.Node, error) {
		host, port, err := net.SplitHostPort(hostPort)
		if _, notPort := strconv.ParseUint(port, 10, 16); err != nil || notPort != nil || host == "" {
			return nil, fmt.Errorf("%w: want host:port with a number for the port, not %q", balance.ErrInvalid, hostPort)
		}
		// Asking for both at once would give only the IPv6 addresses if the other query timed out.
		addrs, err := cfg.Resolver.LookupNetIP(ctx, "ip4", host)
		if hasNoAddress(err) {
			addrs, err = cfg.Resolver.LookupNetIP(ctx, "ip6", host)
		}
		nodes := make([]sharding.Node, len(addrs))
		for i, addr := range addrs {
			id := net.JoinHostPort(addr.Unmap().String(), port)
			nodes[i] = sharding.Node{ID: id, Addr: id}
		}
		return nodes, err
	})
}

func hasNoAddress(err error) bool {
	var (
		dns         *net.DNSError
		otherFamily *net.AddrError
	)
	return errors.As(err, &dns) && dns.IsNotFound || errors.As(err, &otherFamily)
}

// SRV finds a node for each record of the lowest priority under name, such as
// "_http._tcp.thumbs.default.svc.cluster.local". A node's ID and Addr are both
// "target:port", so a pod of a StatefulSet keeps its keys when its address
// changes. Weights are scaled so that the greatest is 1.
func SRV(name string, cfg DNSConfig) balance.Source {
	return cfg.poll(func(ctx context.Context) ([]sharding.Node, error) {
		_, records, err := cfg.Resolver.LookupSRV(ctx, "", "", name)
		// The target "." says that the service is not offered.
		records = slices.DeleteFunc(records, func(r *net.SRV) bool { return r.Target == "." })
		if err != nil || len(records) == 0 {
			return nil, err
		}
		lowest := records[0].Priority // they come sorted
		records = slices.DeleteFunc(records, func(r *net.SRV) bool { return r.Priority != lowest })
		heaviest := slices.MaxFunc(records, func(a, b *net.SRV) int { return cmp.Compare(a.Weight, b.Weight) }).Weight
		nodes := make([]sharding.Node, len(records))
		for i, r := range records {
			// Some servers echo a name in another case each time.
			id := net.JoinHostPort(strings.ToLower(strings.TrimSuffix(r.Target, ".")), strconv.Itoa(int(r.Port)))
			nodes[i] = sharding.Node{ID: id, Addr: id}
			if r.Weight != heaviest {
				const slight = 0.001 // a record's 0 means seldom, but a node's means 1
				nodes[i].Weight = max(float64(r.Weight)/float64(heaviest), slight)
			}
		}
		return nodes, nil
	})
}

// poll sorts each answer, since servers shuffle them and some layouts depend on order.
func (cfg DNSConfig) poll(lookup func(context.Context) ([]sharding.Node, error)) balance.Source {
	return func(ctx context.Context, report func(balance.Lookup)) {
		if cfg.Interval < 0 {
			report(balance.Lookup{Err: fmt.Errorf("%w: Interval is %v", balance.ErrInvalid, cfg.Interval)})
			return
		}
		for ended := ctx.Err(); ended == nil; ended = retry.Sleep(ctx, retry.Jitter(cmp.Or(cfg.Interval, 5*time.Second))) {
			limited, cancel := context.WithTimeout(ctx, lookupTimeout)
			nodes, err := lookup(limited)
			cancel()
			if err != nil {
				report(balance.Lookup{Err: fmt.Errorf("discover: %w", err)})
				continue
			}
			slices.SortFunc(nodes, func(a, b sharding.Node) int {
				return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Weight, b.Weight))
			})
			report(balance.Lookup{Nodes: slices.CompactFunc(nodes, func(a, b sharding.Node) bool { return a.ID == b.ID })})
		}
	}
}
