package after

import (
	_ "embed" // for the manifest

	"github.com/sharding/sharding/shardsql/manifest"
)

//go:embed shards.yaml
var shards []byte

// Tables are those of the manifest, which shardctl init has read too.
var Tables = manifest.MustParse(shards)
