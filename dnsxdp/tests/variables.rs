//! The `DNSXDP_*` variables, as the real binary reads them.

use std::process::{Command, Output};

/// Two command lines with no flag in common but `--manifests`. Each is parsed whole, and then
/// refused with the given words before anything is loaded.
const REFUSED: [(&str, &str); 2] = [
    ("--answer=cluster --namespace=a", "must see every Service"),
    ("--clients=opt-in", "needs the pods' labels"),
];

fn dnsxdp(arguments: &str, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dnsxdp"));
    command.args(arguments.split(' ')).env_clear();
    let Output {
        status,
        stdout,
        stderr,
    } = command.envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    (status.code(), text)
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let (_, help) = dnsxdp("run --help", &[]);
    let words = help.split(|it: char| it.is_whitespace() || it == '=');
    let empty: Vec<_> = (words.filter(|word| word.starts_with("DNSXDP_")))
        .map(|variable| (variable, ""))
        .collect();
    assert!(empty.len() >= 26, "{empty:?}");
    for (flags, refusal) in REFUSED {
        let (code, text) = dnsxdp(&format!("run --manifests=/nonexistent {flags}"), &empty);
        assert!(code == Some(1) && text.contains(refusal), "{text}");
    }
    let (_, text) = dnsxdp("explain a.b --manifests=/nonexistent", &empty);
    assert!(text.contains("/nonexistent"), "{text}");
}

#[test]
fn an_error_in_a_variable_names_that_variable_and_no_other() {
    for (variable, value) in [
        ("DNSXDP_TTL", "soon"),
        ("DNSXDP_ANSWER", "everything"),
        ("DNSXDP_DNS_ADDRESS", "10.96.0.10,kube-dns"),
        ("DNSXDP_DRY_RUN", "perhaps"),
        ("DNSXDP_KUBECONFIG", "/in/conflict/with/manifests"),
    ] {
        let variables = [(variable, value), ("DNSXDP_MAX_STALE", "1m")];
        let (code, text) = dnsxdp("run --manifests=/nonexistent", &variables);
        assert_eq!(code, Some(2), "{text}");
        assert!(
            text.contains(&format!("the variable {variable}\n")),
            "{text}"
        );
        assert!(!text.contains("DNSXDP_MAX_STALE"), "{text}");
    }
}

#[test]
fn an_error_in_a_flag_blames_no_variable() {
    let arguments = "run --manifests=/nonexistent --ttl=soon";
    let (code, text) = dnsxdp(arguments, &[("DNSXDP_TTL", "5")]);
    assert!(code == Some(2) && !text.contains("DNSXDP_"), "{text}");
}
