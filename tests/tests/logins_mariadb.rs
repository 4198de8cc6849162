//! MariaDB's own kinds of login, for the source and the sink. It needs 11.6 or later.

use plimsoll_tests::{Job, PASSWORD, Server};

#[test]
fn ed25519_and_parsec_accounts_log_in() {
    let server = Server::start(&["--plugin-load-add=auth_ed25519", "--plugin-load-add=auth_parsec"]);
    server
        .run("CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY); INSERT INTO shop.t VALUES (1)");
    for (plugin, query) in [("ed25519", ""), ("parsec", "?ssl-mode=disabled")] {
        let login = format!("{plugin} USING PASSWORD('{PASSWORD}')");
        server.run(&format!(
            "CREATE USER {plugin}@'%' IDENTIFIED VIA {login}; GRANT ALL ON *.* TO {plugin}@'%'; CREATE DATABASE {plugin}"
        ));
        let url = server.url().replace("//cdc:", &format!("//{plugin}:")) + query;
        let job = Job::new(&format!(
            "state_dir = 'state'\n[source]\nurl = '{url}'\ntables = ['shop.*']\n\
             [sink]\nkind = 'mysql'\nurl = '{url}'\n[[sink.route]]\nfrom = 'shop.t'\nto = '{plugin}.t'"
        ));
        job.sync().ok();
        assert_eq!(server.rows(plugin, "t"), server.rows("shop", "t"));

        job.edit(PASSWORD, "wrong");
        job.sync().fails(1, &["Access denied", "password"]);
        server.run(&format!(
            "ALTER USER {plugin}@'%' IDENTIFIED VIA {login} OR mysql_native_password USING PASSWORD('x')"
        ));
        job.sync().fails(1, &["check the user and the password"]);
        job.edit(":wrong", "");
        job.sync().fails(1, &["check the user and the password"]);
    }
}
