package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	assert.Equal(t, `The proxy is in zone west. Key ada has leader east2 and followers [north1 west1].
write                       200 from east2
read                        200 v1 from west1
read from the leader        200 v1 from east2
write to the wrong node     200 from east2, forwarded by east1
read while hot              200 v2 from cache
read a minute later         200 v2 from west1
read from a stalled leader  503 balance: overloaded: node "east2" is at its limit of 4 in flight
read with west1 down        200 v2 from north1
write with the leader down  502 the backend did not answer
the same write again        503 balance: unavailable: node "east2" is down
read with both down         200 v2 from north1
`, out.String())
}

func newTestTour(t *testing.T) *tour {
	tour, err := startTour(io.Discard)
	require.NoError(t, err)
	t.Cleanup(tour.close)
	return tour
}

func TestAWriteClearsTheCachedValue(t *testing.T) {
	tour := newTestTour(t)
	tour.splitting()
	for range 2 * hotRate {
		require.NoError(t, get(tour.url).err)
	}
	tour.elapsed.Add(int64(cacheLifetime))
	require.NoError(t, send(http.MethodHead, tour.url, "").err)
	assert.Equal(t, "200 v1 from west1", get(tour.url).summary, "a HEAD's empty body is not cached")
	assert.Equal(t, "200 v1 from cache", get(tour.url).summary)
	require.NoError(t, send(http.MethodPut, tour.url, "v2").err)
	assert.Equal(t, "200 v2 from west1", get(tour.url).summary)
}

func TestABadRequestMarksNoNodeDown(t *testing.T) {
	tour := newTestTour(t)
	assert.Contains(t, send(http.MethodPut, tour.url, strings.Repeat("v", maxValueBytes+1)).summary, "400")
	request, response := httptest.NewRequest(http.MethodGet, "/kv/"+tourKey, nil), httptest.NewRecorder()
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"é"}}
	tour.proxy.Config.Handler.ServeHTTP(response, request)
	assert.Equal(t, http.StatusNotFound, response.Code)
	assert.Contains(t, send(http.MethodPut, tour.url, "v").summary, "200")
}

func TestABackendForwardsOnlyOnce(t *testing.T) {
	tour := newTestTour(t)
	follower := tour.cluster.backends[tour.cluster.owners(tourKey)[1]]
	request, response := httptest.NewRequest(http.MethodPut, "/kv/"+tourKey, nil), httptest.NewRecorder()
	request.Header.Set(forwardedBy, "another")
	follower.server.Config.Handler.ServeHTTP(response, request)
	assert.Equal(t, http.StatusMisdirectedRequest, response.Code)
}
