package sharding

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sharding/sharding/internal/document"
)

// A HotKey is a key and an estimate of its traffic.
type HotKey struct {
	Key   string
	Share float64 // of all requests, from 0 to 1
	Rate  float64 // requests a second
}

func hottestFirst(a, b HotKey) int {
	return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Key, b.Key))
}

// A HotReport is what one [Detector] has seen, or several. It travels as JSON.
type HotReport struct {
	Rate float64  // requests a second, for all keys
	Keys []HotKey // the hottest first
}

// Top returns a copy of the first n keys, or of all if there are fewer.
func (r HotReport) Top(n int) []HotKey {
	return slices.Clone(r.Keys[:max(0, min(n, len(r.Keys)))])
}

// MergeHotReports adds up the reports of several instances. It adds rates, so
// the instances need share neither a clock nor a window.
func MergeHotReports(reports ...HotReport) HotReport {
	var merged HotReport
	rates := make(map[string]float64)
	for _, report := range reports {
		merged.Rate += report.Rate
		for _, hot := range report.Keys {
			rates[hot.Key] += hot.Rate
		}
	}
	for key, rate := range rates {
		if rate > 0 {
			merged.Keys = append(merged.Keys, HotKey{Key: key, Share: rate / max(rate, merged.Rate), Rate: rate})
		}
	}
	slices.SortFunc(merged.Keys, hottestFirst)
	return merged
}

const hotReportFormat = 1

type hotReportDocument struct {
	Format int              `json:"format"`
	Rate   float64          `json:"rate"`
	Keys   []hotReportEntry `json:"keys"`
}

type hotReportEntry struct {
	Key   document.Key `json:"key"`
	Share float64      `json:"share"`
	Rate  float64      `json:"rate"`
}

// MarshalJSON writes the report, keeping keys that are not text intact.
func (r HotReport) MarshalJSON() ([]byte, error) {
	doc := hotReportDocument{Format: hotReportFormat, Rate: r.Rate, Keys: []hotReportEntry{}}
	for _, hot := range r.Keys {
		doc.Keys = append(doc.Keys, hotReportEntry{document.Key(hot.Key), hot.Share, hot.Rate})
	}
	return json.Marshal(doc)
}

// UnmarshalJSON reads what [HotReport.MarshalJSON] wrote. Its errors wrap [ErrFormat].
func (r *HotReport) UnmarshalJSON(data []byte) error {
	report, err := decodeHotReport(data)
	if err != nil {
		return fmt.Errorf("%w: hot report: %w", ErrFormat, err)
	}
	*r = report
	return nil
}

func decodeHotReport(data []byte) (HotReport, error) {
	if err := document.CheckFormat(data, hotReportFormat); err != nil {
		return HotReport{}, err
	}
	var doc hotReportDocument
	if err := document.Decode(data, &doc); err != nil {
		return HotReport{}, err
	}
	if doc.Rate < 0 {
		return HotReport{}, fmt.Errorf("rate %v is negative", doc.Rate)
	}
	report := HotReport{Rate: doc.Rate}
	for _, entry := range doc.Keys {
		if entry.Rate < 0 || entry.Share < 0 || entry.Share > 1 {
			return HotReport{}, fmt.Errorf("key %q has rate %v and share %v", entry.Key, entry.Rate, entry.Share)
		}
		report.Keys = append(report.Keys, HotKey{string(entry.Key), entry.Share, entry.Rate})
	}
	slices.SortFunc(report.Keys, hottestFirst)
	return report, nil
}
