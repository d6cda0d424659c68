; The templates of the cx_rl_interfaces protocol, a simulated clock, and the functions
; through which in_process.py drives a world.

(defglobal
  ?*CX-RL-NODE-NAME* = "/cx_rl_node"
  ?*CX-RL-LOG-LEVEL* = debug
  ?*CX-RL-REWARD-EPISODE-SUCCESS* = 0
  ?*CX-RL-REWARD-EPISODE-FAILURE* = 0
  ?*rl-portable* = UNSET
  ?*rl-results* = (create$)
  ?*rl-done* = FALSE
  ?*rl-clock* = 0.0
  ?*rl-chance* = 1
  ?*rl-counts* = (create$ 0 0 0))

;;; For rules to call

(deffunction now () ?*rl-clock*)

(deffunction seed (?number) (bind ?*rl-chance* (+ 1 (mod (abs ?number) 2147483646))))

; CLIPS's own generator is shared by all engines, so episodes side by side would not repeat.
(deffunction random ($?range)
  (bind ?*rl-chance* (mod (* ?*rl-chance* 48271) 2147483647))
  (if (= (length$ ?range) 0) then (return ?*rl-chance*))
  (+ (nth$ 1 ?range) (mod ?*rl-chance* (+ 1 (- (nth$ 2 ?range) (nth$ 1 ?range))))))

; CLIPS's own, on text that has had the checks of a rule file.
(deffunction eval (?text) (rl-eval (rl-checked ?text)))
(deffunction build (?text) (rl-build (rl-checked ?text)))
(deffunction assert-string (?text) (rl-assert-string (rl-checked ?text)))
(deffunction str-assert (?text) (rl-str-assert (rl-checked ?text)))
(deffunction check-syntax (?text) (rl-check-syntax (rl-checked ?text)))

(deffunction cx-shutdown () (assert (executive-finalize)))

;;; Templates

(deftemplate cx-rl-node
  (slot name (default "/cx_rl_node"))
  (slot mode (allowed-values UNSET TRAINING EXECUTION))
  (slot model-loaded (default FALSE))
  (slot ros-comm-init (default FALSE))
  (slot fact-reset-file (default ""))
  (slot episode (default 0))
  (slot step (default 0))
  (slot total-steps (default 0)))

(deftemplate rl-observable-type
  (slot node (default "/cx_rl_node")) (slot type) (multislot objects))
(deftemplate rl-observable-predicate
  (slot node (default "/cx_rl_node")) (slot name) (multislot param-names) (multislot param-types))
(deftemplate rl-observable-action
  (slot node (default "/cx_rl_node")) (slot name) (multislot param-names) (multislot param-types))
(deftemplate rl-predefined-observable
  (slot node (default "/cx_rl_node")) (slot name) (multislot params))
(deftemplate rl-predefined-action
  (slot node (default "/cx_rl_node")) (slot name) (multislot params))
(deftemplate rl-observation
  (slot node (default "/cx_rl_node")) (slot name) (multislot params))
(deftemplate rl-robot
  (slot node (default "/cx_rl_node")) (slot name) (slot waiting (allowed-values TRUE FALSE)))
(deftemplate rl-current-action-space
  (slot node (default "/cx_rl_node")) (slot state (allowed-values PENDING DONE)))
(deftemplate rl-episode-end
  (slot node (default "/cx_rl_node")) (slot success (allowed-values TRUE FALSE)))
(deftemplate rl-get-status
  (slot node (default "/cx_rl_node")) (slot request-id (default 0)))
(deftemplate rl-end-training
  (slot node (default "/cx_rl_node")))

(deftemplate rl-reset-env
  (slot node (default "/cx_rl_node"))
  (slot state (allowed-values ABORT-RUNNING-ACTIONS USER-CLEANUP LOAD-FACTS USER-INIT DONE))
  (slot uuid (default "")))

(deftemplate rl-action
  (slot node (default "/cx_rl_node"))
  (slot id (default-dynamic (sym-cat rl-unnamed- (gensym*))))
  (slot name)
  (multislot params)
  (slot assigned-to)
  (slot is-selected (allowed-values FALSE TRUE))
  (slot is-finished (allowed-values FALSE TRUE))
  (slot reward (type INTEGER)))

; Not of the protocol: it becomes due so many seconds after it was asserted.
(deftemplate rl-timer
  (slot id)
  (slot seconds (type NUMBER) (default ?NONE))
  (slot since (default-dynamic (now)))
  (slot due (allowed-values FALSE TRUE)))

(defrule rl-answer-status
  (declare (salience 10000))
  ?request <- (rl-get-status)
  ?node <- (cx-rl-node)
  =>
  (retract ?request)
  (modify ?node
    (episode (nth$ 1 ?*rl-counts*))
    (step (nth$ 2 ?*rl-counts*))
    (total-steps (nth$ 3 ?*rl-counts*))))

;;; Reading

(deffunction rl-portability () (implode$ (create$ ?*rl-portable*)))

(deffunction rl-is-portable () (eq ?*rl-portable* TRUE))

; The values of these slots as text, for one fact of a template after another.
(deffunction rl-table (?template $?slots)
  (bind ?cells (create$))
  (do-for-all-facts ((?fact ?template)) TRUE
    (foreach ?slot ?slots
      (bind ?cells ?cells (implode$ (create$ (fact-slot-value ?fact ?slot))))))
  ?cells)

(deffunction rl-facts ()
  (bind ?atoms (create$))
  (do-for-all-facts ((?fact rl-observation)) TRUE
    (bind ?atoms ?atoms (implode$ (create$ ?fact:name ?fact:params))))
  ?atoms)

; The episode's reward if it has ended, the time of the next timer, the state of the action
; space, the waiting robots, and then "id robot name argument..." for each candidate.
(deffunction rl-status ()
  (bind ?end none)
  (bind ?next none)
  (bind ?space none)
  (bind ?robots (create$))
  (bind ?candidates (create$))
  (do-for-fact ((?e rl-episode-end)) TRUE
    (bind ?end
      (if ?e:success then ?*CX-RL-REWARD-EPISODE-SUCCESS* else ?*CX-RL-REWARD-EPISODE-FAILURE*)))
  (do-for-all-facts ((?t rl-timer)) (not ?t:due)
    (bind ?at (+ ?t:since ?t:seconds))
    (if (or (eq ?next none) (< ?at ?next)) then (bind ?next ?at)))
  (do-for-fact ((?s rl-current-action-space)) TRUE (bind ?space ?s:state))
  (do-for-all-facts ((?r rl-robot)) ?r:waiting (bind ?robots ?robots ?r:name))
  (do-for-all-facts ((?a rl-action)) (not ?a:is-selected)
    (bind ?candidates ?candidates (implode$ (create$ ?a:id ?a:assigned-to ?a:name ?a:params))))
  (create$ ?end ?next ?space (implode$ ?robots) ?candidates))

;;; Acting

(deffunction rl-set-waiting (?robot ?waiting)
  (do-for-fact ((?r rl-robot)) (eq (sym-cat ?r:name) ?robot) (modify ?r (waiting ?waiting))))

(deffunction rl-drop-candidates ()
  (do-for-all-facts ((?a rl-action)) (not ?a:is-selected) (retract ?a)))

(deffunction rl-close-space ()
  (rl-drop-candidates)
  (do-for-all-facts ((?s rl-current-action-space)) TRUE (retract ?s)))

; The CLIPS-Executive's way to ask for candidates, after a reset or a selection.
(deffunction rl-open-space ()
  (if (not (do-for-fact ((?s rl-current-action-space)) TRUE (modify ?s (state PENDING))))
    then (assert (rl-current-action-space)))
  TRUE)

; Ask the rules afresh for candidates. In execution, only if they have opened a space themselves.
(deffunction rl-reopen-space (?training)
  (if (or (any-factp ((?e rl-episode-end)) TRUE)
          (not (any-factp ((?r rl-robot)) ?r:waiting))
          (not (or ?training (any-factp ((?s rl-current-action-space)) TRUE))))
    then (return 0))
  (rl-close-space)
  (assert (rl-current-action-space))
  1)

; The order of these changes decides that of the rules which they activate.
(deffunction rl-select (?id ?robot ?training $?counts)
  (bind ?*rl-counts* ?counts)
  (if (rl-is-portable) then (rl-set-waiting ?robot FALSE))
  (if (not (do-for-fact ((?a rl-action)) (and (not ?a:is-selected) (eq (sym-cat ?a:id) ?id))
             (modify ?a (is-selected TRUE) (assigned-to ?robot))))
    then (assert (rl-action (id ?id) (name ?id) (is-selected TRUE) (assigned-to ?robot))))
  (if (not (rl-is-portable)) then (rl-set-waiting ?robot FALSE))
  (if (and ?training (rl-is-portable))
    then (rl-drop-candidates) (rl-open-space)
    else (rl-close-space)))

(deffunction rl-note-result (?robot ?reward)
  (bind ?*rl-results* ?*rl-results* ?robot ?reward)
  (if (any-factp ((?e rl-episode-end)) TRUE) then (bind ?*rl-done* TRUE))
  (rl-set-waiting ?robot TRUE))

; As in the CLIPS-Executive, a result is taken at salience 0, and its action stays as a fact.
(defrule rl-take-result
  ?action <- (rl-action (is-selected TRUE) (is-finished TRUE)
                        (assigned-to ?robot&~nil) (reward ?reward))
  (test (eq ?*rl-portable* TRUE))
  =>
  (modify ?action (assigned-to nil))
  (rl-note-result ?robot ?reward))

; Return the robot and reward of each action that has finished, then whether all is over.
(deffunction rl-collect ()
  (if (not (rl-is-portable)) then
    (do-for-all-facts ((?a rl-action)) (and ?a:is-selected ?a:is-finished)
      (rl-note-result ?a:assigned-to ?a:reward)
      (retract ?a)))
  (bind ?results (create$ ?*rl-results* ?*rl-done*))
  (bind ?*rl-results* (create$))
  (bind ?*rl-done* FALSE)
  ?results)

(deffunction rl-advance (?time)
  (bind ?*rl-clock* ?time)
  (bind ?new (assert (time ?time)))
  (do-for-all-facts ((?old time)) (neq ?old ?new) (retract ?old))
  (delayed-do-for-all-facts ((?t rl-timer)) (and (not ?t:due) (<= (+ ?t:since ?t:seconds) ?time))
    (modify ?t (due TRUE)))
  TRUE)

(deffunction rl-fail () (assert (rl-episode-end (success FALSE))) TRUE)

(deffunction rl-end-training () (assert (rl-end-training)) TRUE)

(deffunction rl-finalized () (if (any-factp ((?f executive-finalize)) TRUE) then 1 else 0))

;;; Resetting

; Make the present facts those that CLIPS's reset restores.
(deffunction rl-snapshot ()
  (bind ?text "")
  (foreach ?fact (get-fact-list)
    (bind ?text (str-cat ?text "(" (fact-relation ?fact)))
    (foreach ?slot (fact-slot-names ?fact)
      (bind ?value (implode$ (create$ (fact-slot-value ?fact ?slot))))
      (bind ?text (if (eq ?slot implied)
                    then (str-cat ?text " " ?value)
                    else (str-cat ?text " (" ?slot " " ?value ")"))))
    (bind ?text (str-cat ?text ")")))
  (undeffacts *)
  (rl-build (str-cat "(deffacts rl-start " ?text ")")))

(deffunction rl-begin (?mode ?seed $?counts)
  (seed ?seed)
  (bind ?*rl-counts* ?counts)
  (do-for-fact ((?n cx-rl-node)) TRUE
    (modify ?n (mode ?mode) (model-loaded TRUE) (ros-comm-init TRUE)))
  TRUE)

(deffunction rl-abort ()
  (rl-close-space)
  (do-for-all-facts ((?a rl-action)) TRUE
    (do-for-all-facts ((?t rl-timer)) (eq ?t:id ?a:id) (retract ?t))
    (rl-set-waiting ?a:assigned-to TRUE)
    (retract ?a))
  TRUE)

; Move the reset to a stage; after DONE, "none" ends it.
(deffunction rl-stage (?state)
  (do-for-all-facts ((?r rl-reset-env)) TRUE (retract ?r))
  (if (eq ?state none)
    then (do-for-all-facts ((?e rl-episode-end)) TRUE (retract ?e))
    else (assert (rl-reset-env (state ?state))))
  TRUE)
