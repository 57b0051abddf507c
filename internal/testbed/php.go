package testbed

import (
	"fmt"
	"os"
)

// StartPHP starts php-fpm with that many workers. Its scripts find a folder for
// their data in the variable SHOP_DATA; it is the process's Dir.
func StartPHP(t T, workers int) *Process {
	t.Helper()
	p := NewProcess(t)
	config := WriteFile(t, p.Dir, "fpm.conf", fmt.Sprintf(`[global]
error_log = %[1]s/output.log
[shop]
listen = %[2]s
listen.backlog = 4096
pm = static
pm.max_children = %[3]d
env[SHOP_DATA] = %[1]s
php_admin_value[session.save_path] = %[1]s
php_admin_value[upload_tmp_dir] = %[1]s
php_admin_value[error_log] = %[1]s/output.log
php_admin_value[post_max_size] = 256M
php_admin_value[upload_max_filesize] = 256M
`, p.Dir, p.Addr, workers))
	return p.Run(Find(t, "php-fpm", "php-fpm[0-9]*"), "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", config)
}

// StartNginx starts nginx. The arguments go in its main, http and server blocks.
func StartNginx(t T, main, http, server string) *Process {
	t.Helper()
	p := NewProcess(t)
	if os.Geteuid() == 0 {
		main += "\nuser root;" // or its workers could not read a checkout under /root
	}
	config := WriteFile(t, p.Dir, "nginx.conf", fmt.Sprintf(`%[3]s
daemon off; pid %[1]s/nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
	access_log off; client_max_body_size 0; keepalive_requests 1000000;
	client_body_temp_path %[1]s/body; fastcgi_temp_path %[1]s/fastcgi; proxy_temp_path %[1]s/proxy;
	uwsgi_temp_path %[1]s/uwsgi; scgi_temp_path %[1]s/scgi;
	%[4]s
	server { listen %[2]s backlog=4096; %[5]s }
}
`, p.Dir, p.Addr, main, http, server))
	return p.Run(Find(t, "nginx"), "-e", "stderr", "-c", config)
}

// StartNginxForPHP starts nginx in front of php-fpm, as a legacy site has it.
func StartNginxForPHP(t T, root string, php *Process, extra string) *Process {
	t.Helper()
	return StartNginx(t, "", "", fmt.Sprintf(`root %s; %s
	location / { try_files $uri /index.php$is_args$args; }
	location ~ \.php(/|$) {
		fastcgi_split_path_info ^(.+?\.php)(/.*)$;
		fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
		fastcgi_param REQUEST_METHOD $request_method; fastcgi_param REQUEST_URI $request_uri;
		fastcgi_param QUERY_STRING $query_string;
		fastcgi_param CONTENT_TYPE $content_type; fastcgi_param CONTENT_LENGTH $content_length;
		fastcgi_pass %s;
	}`, root, extra, php.Addr))
}
