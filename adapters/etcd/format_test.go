package etcd_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/sharding/sharding/adapters/etcd"
	"github.com/sharding/sharding/topology"
)

// savedDocuments puts documents of each format under the key, as their writers left them.
func savedDocuments(t *testing.T, client *clientv3.Client) {
	for _, fixture := range []string{"format1.json", "format2.json"} {
		data, err := os.ReadFile("../../topology/testdata/" + fixture)
		require.NoError(t, err)
		want, err := topology.Unmarshal(data)
		require.NoError(t, err)
		_, err = client.Put(t.Context(), t.Name(), string(data))
		require.NoError(t, err)

		got, err := topology.Update(t.Context(), open(t, client, etcd.Config{}), func(doc topology.Document) (topology.Document, error) { return doc, nil })
		require.NoError(t, err)
		want.Version++
		wantJSON, err := want.MarshalJSON()
		require.NoError(t, err)
		gotJSON, err := got.MarshalJSON()
		require.NoError(t, err)
		assert.JSONEq(t, string(wantJSON), string(gotJSON), fixture)
	}
}
