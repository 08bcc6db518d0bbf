package ownership_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sharding/sharding/ownership"
)

// A wire is a client's connection, on which a test writes HTTP by hand.
type wire struct {
	net.Conn
	*bufio.Reader
	t *testing.T
}

func dial(t *testing.T, server *httptest.Server) wire {
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = conn.Close() })
	return wire{conn, bufio.NewReader(conn), t}
}

func (w wire) ask(method string, headers ...string) *http.Response {
	fmt.Fprintf(w.Conn, "%s /api/?key=k HTTP/1.1\r\nHost: shop\r\n%s\r\n", method, strings.Join(append(headers, ""), "\r\n"))
	response, err := http.ReadResponse(w.Reader, nil)
	require.NoError(w.t, err)
	return response
}

func text(t *testing.T, r io.Reader) string {
	data, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(data)
}

// pair returns the owner of every key, and an instance that forwards to it.
func pair(t *testing.T, serve func(http.ResponseWriter, *http.Request)) (owner, other *site) {
	store := ownership.NewMemory()
	adapted := func(w http.ResponseWriter, r *http.Request, _ ownership.Grant, _ int) { serve(w, r) }
	return newSite(t, store, siteConfig{id: "a", serve: adapted}), newSite(t, store, siteConfig{id: "b", serve: adapted})
}

func TestTheWriterDoesAllThatTheServersDoes(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte(strings.Repeat("f", 1000)), 0o600))
	owner, other := pair(t, func(w http.ResponseWriter, _ *http.Request) {
		controller := http.NewResponseController(w)
		assert.NoError(t, controller.SetReadDeadline(time.Time{}))
		assert.NoError(t, controller.SetWriteDeadline(time.Time{}))
		assert.NoError(t, controller.EnableFullDuplex())
		assert.NotNil(t, w.(interface{ CloseNotify() <-chan bool }).CloseNotify())
		assert.ErrorIs(t, w.(http.Pusher).Push("/", nil), http.ErrNotSupported)
		_, _ = w.(io.StringWriter).WriteString("string ")
		_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("reader "))
		assert.NoError(t, controller.Flush())
		if f, err := os.Open(file); assert.NoError(t, err) {
			_, _ = io.CopyN(w, f, 3)
			_ = f.Close()
		}
		w.Header().Set(http.TrailerPrefix+"Sum", "7")
	})
	for _, s := range []*site{owner, other} {
		response := dial(t, s.Server).ask("GET")
		assert.Equal(t, "string reader fff", text(t, response.Body))
		assert.Equal(t, "7", response.Trailer.Get("Sum"))
	}
}

func TestAForwardedRequestMayBeAnsweredWhileItIsSent(t *testing.T) {
	_, other := pair(t, func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).EnableFullDuplex())
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprint(w, lines.Text())
		}
	})
	client := dial(t, other.Server)
	response := client.ask("POST", "Transfer-Encoding: chunked\r\n\r\n4\r\na\n") // the chunk ends with ask's blank line
	fmt.Fprint(client.Conn, "2\r\nb\n\r\n0\r\n\r\n")
	assert.Equal(t, "ab", text(t, response.Body))
}

func TestAHijackedConnectionThatIgnoresAMoveIsClosed(t *testing.T) {
	echo := func(conn net.Conn, buffers *bufio.ReadWriter) {
		_, _ = io.Copy(conn, buffers.Reader)
		_ = conn.Close()
	}
	for name, detached := range map[string]bool{"in the handler": false, "after the handler has returned": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			owner, other := pair(t, func(w http.ResponseWriter, _ *http.Request) {
				conn, buffers, err := w.(http.Hijacker).Hijack()
				if !assert.NoError(t, err) {
					return
				}
				fmt.Fprint(buffers, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
				assert.NoError(t, buffers.Flush())
				if detached {
					go echo(conn, buffers)
				} else {
					echo(conn, buffers)
				}
			})
			clients := []wire{dial(t, owner.Server), dial(t, other.Server)}
			for _, client := range clients {
				require.Equal(t, http.StatusSwitchingProtocols, client.ask("GET", "Connection: Upgrade", "Upgrade: echo").StatusCode)
				fmt.Fprintln(client.Conn, "hello")
				line, err := client.ReadString('\n')
				require.NoError(t, err)
				assert.Equal(t, "hello\n", line)
			}
			require.NoError(t, owner.Leave(t.Context()))
			for _, client := range clients {
				assert.Empty(t, text(t, client.Reader))
			}
		})
	}
}

func TestANewStreamIsNotRelayedThroughAMemberThatIsLeaving(t *testing.T) {
	store, closing, proceed := ownership.NewMemory(), make(chan struct{}), make(chan struct{})
	a := newSite(t, store, siteConfig{id: "a", close: func(context.Context, ownership.Grant, int) error {
		close(closing)
		<-proceed
		return nil
	}})
	events := make(chan string, 1)
	b := newSite(t, store, siteConfig{id: "b", serve: func(w http.ResponseWriter, _ *http.Request, _ ownership.Grant, _ int) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		fmt.Fprint(w, <-events)
	}})
	left := make(chan error)
	go func() { left <- a.Leave(t.Context()) }()
	<-closing
	go func() {
		assert.Eventually(t, func() bool { return a.requests.Load() > 0 }, time.Minute, time.Millisecond)
		close(proceed)
	}()
	response := dial(t, b.Server).ask("GET", "Accept: text/event-stream")
	require.NoError(t, <-left)
	a.CloseClientConnections()
	events <- "still here"
	assert.Equal(t, "still here", text(t, response.Body))
	assert.EqualValues(t, 1, b.requests.Load())
}

func TestAStreamToAClientThatDoesNotReadIsBrokenOff(t *testing.T) {
	t.Parallel()
	owner, _ := pair(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for event := make([]byte, 1<<16); http.NewResponseController(w).Flush() == nil; {
			_, _ = w.Write(event)
		}
	})
	dial(t, owner.Server).ask("GET")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	assert.NoError(t, owner.Leave(ctx))
}

func TestAServerShutsDownThoughItForwardsAStream(t *testing.T) {
	_, other := pair(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	response := dial(t, other.Server).ask("GET")
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	assert.NoError(t, other.Config.Shutdown(ctx))
	assert.Empty(t, text(t, response.Body), "it ends in good order")
}

func TestAForwardedRequestKeepsItsClientsAddress(t *testing.T) {
	owner, other := pair(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.RemoteAddr, r.Header["X-Forwarded-For"], r.Header["Sharding-Client"], r.ContentLength, r.TransferEncoding)
	})
	for _, method := range []string{"GET", "POST"} {
		client := dial(t, other.Server)
		assert.Equal(t, client.LocalAddr().String()+"[127.0.0.1] [] 0 []", text(t, client.ask(method).Body))
	}
	for _, s := range []*site{owner, other} {
		client := dial(t, s.Server)
		assert.Contains(t, text(t, client.ask("GET", "Sharding-Token: 1", "Sharding-Client: 192.0.2.1:1 00").Body), client.LocalAddr().String(),
			"an address without a signature is ignored")
	}
}

func TestAForwardedRequestRunsOnceWhenAReusedConnectionBreaks(t *testing.T) {
	var runs atomic.Int64
	_, other := pair(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Crash") != "" {
			runs.Add(1)
			panic(http.ErrAbortHandler)
		}
	})
	for method, header := range map[string]string{"GET": "Accept: */*", "POST": "Idempotency-Key: 1"} {
		require.Equal(t, http.StatusOK, dial(t, other.Server).ask("GET").StatusCode, "which leaves a connection to reuse")
		assert.Equal(t, http.StatusBadGateway, dial(t, other.Server).ask(method, header, "Crash: yes").StatusCode)
		assert.EqualValues(t, 1, runs.Swap(0), method)
	}
}

func TestConnectionsToAMemberThatHasLeftAreClosed(t *testing.T) {
	owner, other := pair(t, func(http.ResponseWriter, *http.Request) {})
	dial(t, other.Server).ask("GET")
	require.EqualValues(t, 1, owner.connections.Load())
	require.NoError(t, owner.Leave(t.Context()))
	assert.Eventually(t, func() bool { return owner.connections.Load() == 0 }, 20*time.Second, time.Millisecond)
}

func TestADownloadThatAMoveInterruptsDoesNotLookComplete(t *testing.T) {
	for _, listens := range []bool{true, false} {
		moving := make(chan struct{})
		a, _ := pair(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "first")
			w.(http.Flusher).Flush()
			if listens {
				<-r.Context().Done()
				return
			}
			<-moving
			time.Sleep(200 * time.Millisecond)
			fmt.Fprint(w, " last")
		})
		response := dial(t, a.Server).ask("GET")
		notice, cancel := a.UntilMove(t.Context(), a.Grants()[0])
		context.AfterFunc(notice, func() { close(moving) })
		require.NoError(t, a.Leave(t.Context()))
		cancel()
		if body, err := io.ReadAll(response.Body); listens {
			assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		} else if assert.NoError(t, err) {
			assert.Equal(t, "first last", string(body))
		}
	}
}
