package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"
)

const tlsParameters = "?cacert=FILE&cert=FILE&certkey=FILE"

// takeTLS removes a URL's TLS parameters, and reads the files that they name.
func takeTLS(query url.Values) (*tls.Config, error) {
	authority, cert, key := query.Get("cacert"), query.Get("cert"), query.Get("certkey")
	for _, parameter := range []string{"cacert", "cert", "certkey"} {
		query.Del(parameter)
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if authority != "" {
		pem, err := readFile(authority)
		if err != nil {
			return nil, err
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("cacert %s has no PEM certificate", name(authority))
		}
	}
	if cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("cert and certkey: %w", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}

// checkCertificate names a fault that etcd's client would report only as a timeout.
func checkCertificate(cfg *tls.Config, addr string) error {
	if cfg == nil {
		return nil
	}
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: time.Second}, "tcp", addr, cfg)
	if err == nil {
		_ = conn.Close() // it fails only to say goodbye
	} else if errors.As(err, new(*tls.CertificateVerificationError)) {
		return err
	}
	return nil // another endpoint may answer
}
