package mydb

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// tlsOptions has the mysql client's names, and those that the other stores' URLs use.
var tlsOptions = map[string]string{
	"ssl-mode": "mode", "ssl_mode": "mode", "sslmode": "mode",
	"ssl-ca": "ca", "ssl_ca": "ca", "cacert": "ca",
	"ssl-cert": "cert", "ssl_cert": "cert", "cert": "cert",
	"ssl-key": "key", "ssl_key": "key", "certkey": "key",
}

var errTLS = errors.New("a URL's TLS options cannot be used")

// applyTLS follows the mysql client, in which an authority implies that it is checked. With no mode, so is the host's name.
func applyTLS(cfg *mysql.Config, host string, options url.Values) error {
	settings := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: host}
	if file := options.Get("ca"); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return fmt.Errorf("%w: %w", errTLS, err)
		}
		if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("%w: %s has no PEM certificate", errTLS, file)
		}
	}
	if options.Has("cert") || options.Has("key") {
		pair, err := tls.LoadX509KeyPair(options.Get("cert"), options.Get("key"))
		if err != nil {
			return fmt.Errorf("%w: ssl-cert and ssl-key: %w", errTLS, err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	switch mode := strings.ToUpper(strings.ReplaceAll(cmp.Or(options.Get("mode"), "VERIFY_IDENTITY"), "-", "_")); {
	case mode == "DISABLED":
		settings = nil
	case mode == "VERIFY_IDENTITY":
	case mode == "VERIFY_CA", mode == "REQUIRED" && settings.RootCAs != nil:
		settings.InsecureSkipVerify, settings.VerifyConnection = true, func(state tls.ConnectionState) error {
			check := x509.VerifyOptions{Roots: settings.RootCAs, Intermediates: x509.NewCertPool()}
			for _, other := range state.PeerCertificates[1:] {
				check.Intermediates.AddCert(other)
			}
			_, err := state.PeerCertificates[0].Verify(check)
			return err
		}
	case mode == "REQUIRED", mode == "PREFERRED":
		settings.InsecureSkipVerify, cfg.AllowFallbackToPlaintext = true, mode == "PREFERRED"
	default:
		return fmt.Errorf("%w: ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", errTLS)
	}
	cfg.TLS, cfg.TLSConfig = settings, ""
	return nil
}

// TLSFiles returns the paths that a URL gives for "ca", "cert" and "key".
func TLSFiles(dsn string) map[string]string {
	files := map[string]string{}
	if u, err := url.Parse(dsn); err == nil && u.Scheme == "mysql" {
		for parameter := range strings.SplitSeq(u.RawQuery, "&") {
			name, value, _ := strings.Cut(parameter, "=")
			if option := tlsOptions[strings.ToLower(name)]; option != "" && option != "mode" {
				files[option], _ = url.PathUnescape(value) // ParseDSN reports a bad one
			}
		}
	}
	return files
}

// NameTLS gives a URL's TLS options a name, which is all that the driver's form can carry. Only
// this process knows the name of those with certificates, so another fails rather than check less.
func NameTLS(cfg *mysql.Config) error {
	switch settings := cfg.TLS; {
	case settings == nil || cfg.TLSConfig != "":
	case settings.RootCAs != nil || len(settings.Certificates) > 0 || settings.VerifyConnection != nil:
		cfg.TLSConfig = "certificates-of-" + cfg.Addr
		return mysql.RegisterTLSConfig(cfg.TLSConfig, settings)
	case settings.InsecureSkipVerify:
		cfg.TLSConfig = "skip-verify"
	default:
		cfg.TLSConfig = "true"
	}
	return nil
}
